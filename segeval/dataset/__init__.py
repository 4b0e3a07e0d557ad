"""Names, patterns and lists become cases. Nothing here decodes a voxel."""
