"""Synthetic cohorts with known answers."""
