"""Reads volumes from the formats of medicine and microscopy, and writes the common ones."""

from rpp3d.io.files import read, write
from rpp3d.io.grid import check_same_grid
from rpp3d.io.source import open_source as open

__all__ = ["check_same_grid", "open", "read", "write"]
