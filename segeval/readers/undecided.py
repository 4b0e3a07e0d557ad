"""The error for a sound file that can be read in two ways."""

from segeval.errors import InputError


class Undecided(InputError):
    """Not damage: an option or the scan must choose. So no rule for missing predictions covers it."""
