"""Planners of the kernels that work on labels."""
