"""Grids, regions, masks, label selection and alignment."""
