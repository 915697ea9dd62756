"""What every other part of `tools` builds on: errors, limits, state, protected names, encodings and wording."""
