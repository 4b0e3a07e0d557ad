"""Scoring one case, running many, and storing the results."""
