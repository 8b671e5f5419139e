"""Planners of the kernels that resample."""
