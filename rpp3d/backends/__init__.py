"""Compiling, caching and launching kernels on AMD GPUs, NVIDIA GPUs and the CPU."""
