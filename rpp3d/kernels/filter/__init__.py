"""Planners of the kernels that mix each voxel with its neighbours."""
