"""Memory that a call needs beside its result."""

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec
from rpp3d.backends import registry
from rpp3d.geometry.dtypes import UINT8


def scratch(like: Spec, size: int) -> Batch:
    """Memory on the device of a batch. Only its base has a meaning."""
    array, address = like.allocator.empty((size // 16 + 2, 16), UINT8)
    return Batch(like, address + -address % 16, None, array)


def uploaded(like: Spec, data: bytes, size: int = 0) -> Batch:
    """Scratch memory of at least `size` that begins with these bytes, on the current stream."""
    memory, allocator = scratch(like, max(len(data), size)), like.allocator
    if not isinstance(allocator, MetaAllocator):
        registry.backend(allocator.device).upload(data, memory.base, allocator.stream())
    return memory


def downloaded(memory: Batch, size: int) -> bytes:
    """The first bytes of scratch memory, once all work on the current stream has run."""
    allocator = memory.spec.allocator
    if isinstance(allocator, MetaAllocator):
        return bytes(size)
    return registry.backend(allocator.device).download(memory.base, size, allocator.stream())
