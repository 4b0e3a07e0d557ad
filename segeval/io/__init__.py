"""A module for each format: the only place that knows formats."""
