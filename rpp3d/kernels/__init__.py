"""The planners of the kernels, in the same families as hip_src."""
