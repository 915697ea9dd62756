"""The limits that more than one module must agree on."""

KIB = 1024
MIB = 1024 * KIB

MESSAGE_BYTES = 16 * MIB
READ_LINES = 2000
# Decimal kilobytes, so that a result also fits a client that counts in binary ones.
READ_BYTES = 32_000
RESULT_BYTES = 8_000
WHOLE_FILE_BYTES = 100 * MIB
HISTORY_BYTES = 8 * 10**9
# Clients give up at 60 seconds.
CALL_SECONDS = 50
CALLS_IN_FLIGHT = 256
