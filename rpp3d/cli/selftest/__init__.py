"""`rpp3d selftest` checks every family of kernels against NumPy on the user's device."""
