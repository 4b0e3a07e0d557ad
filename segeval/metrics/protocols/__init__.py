"""Challenges' and other tools' own rules for one case, composed from the metrics' parts."""
