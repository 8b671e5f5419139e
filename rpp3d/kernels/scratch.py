"""Memory that a call needs beside its result."""

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.meta import GhostPlace
from rpp3d.arrays.spec import Spec
from rpp3d.backends import registry
from rpp3d.geometry.dtypes import UINT8


def scratch(like: Spec, size: int) -> Batch:
    """Memory on the device of a batch. Only its base has a meaning."""
    array, address = like.place.empty((size // 16 + 2, 16), UINT8)
    return Batch(like, address + -address % 16, None, array)


def uploaded(like: Spec, data: bytes) -> Batch:
    """Scratch memory that holds these bytes, for work that follows on the current stream."""
    memory, place = scratch(like, len(data)), like.place
    if not isinstance(place, GhostPlace):
        registry.backend(place.device).upload(data, memory.base, place.stream())
    return memory
