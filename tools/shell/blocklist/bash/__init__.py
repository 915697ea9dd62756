"""A parser for bash.

It is our own because tree-sitter-bash took 21 s on 40 KB of pipes, and misses backticks in a here-document.
"""
