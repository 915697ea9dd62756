"""What the server and the keeper say to each other about the network. Each message is one packet."""

import struct

# Where commands find the proxy on Linux. It lies above the range from which the kernel hands out free ports.
PROXY_PORT = 61080

# Under namespaces. The server orders a socket: a name for the order, then the family, type and protocol. The keeper
# answers with that name and an errno, or with 0 and the socket.
ORDER = struct.Struct("=4siii")
DELIVERY = struct.Struct("=4si")

# Under Landlock. The keeper asks about a connection: its ticket, the process, and the port and address that it names.
QUESTION = struct.Struct("=QiH46p")
# The server answers with the ticket and an errno, or with 0 and the port at that address to connect to instead.
VERDICT = struct.Struct("=QiH")
# Sent by the server when a command has ended, so that the keeper lets go of its sockets.
SWEEP = b"."
