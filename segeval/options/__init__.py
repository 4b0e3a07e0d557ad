"""Each option, declared once for the command line, the config file and Python. Imports no NumPy."""
