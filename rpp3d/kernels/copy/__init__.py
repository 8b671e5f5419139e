"""Planners of the kernels that only move voxels."""
