"""Planners of the kernels that sum up many voxels."""
