"""The command line's arguments, its commands, and what they print."""
