"""Grids, regions, masks, alignment, resampling and morphology."""
