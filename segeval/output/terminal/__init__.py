"""Each command's tables as plain text."""
