"""From files to augmented batches on the device."""

from rpp3d.data.listing import list_cases
from rpp3d.data.loader import PatchLoader

__all__ = ["PatchLoader", "list_cases"]
