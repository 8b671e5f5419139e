"""Planners of the kernels that work on each voxel alone."""
