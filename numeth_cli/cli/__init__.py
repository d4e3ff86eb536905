"""The command line. It imports no NumPy until a command needs it."""
