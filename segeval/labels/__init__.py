"""Which values and names make up each label. Nothing here sees a voxel."""
