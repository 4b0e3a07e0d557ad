"""The reports on results of `compare`, `raters`, `edits` and `volumes`."""
