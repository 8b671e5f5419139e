"""Turns files into augmented batches on the device. Start with `PatchLoader`."""

from rpp3d.data.listing import list_cases
from rpp3d.data.loader import PatchLoader

__all__ = ["PatchLoader", "list_cases"]
