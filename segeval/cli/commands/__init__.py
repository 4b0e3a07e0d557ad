"""A module for each command; each one defines `command`."""
