"""Reads and writes volumes: NIfTI, NRRD, TIFF, MRC and .npy, and reads Zarr and .b2nd."""

from rpp3d.io.files import read, write
from rpp3d.io.grid import check_same_grid

__all__ = ["check_same_grid", "read", "write"]
