"""Records and tables in, tables out. Nothing here sees a voxel."""
