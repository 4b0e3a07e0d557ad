"""A folder for each command. Its `__init__.py` declares the options, and imports no NumPy."""
