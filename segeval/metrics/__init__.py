"""Mask pairs and the metric catalogue. Nothing here sees a file."""
