"""Arrays without memory. Running an op on one plans its launches and makes none."""

import itertools
from typing import Any, NamedTuple

from rpp3d.arrays.allocator import Device, Shape
from rpp3d.arrays.inspection import INSPECTORS
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import dense_strides


class MetaArray(NamedTuple):
    allocator: "MetaAllocator"
    shape: Shape
    strides: Shape
    dtype: DType
    address: int


class MetaAllocator:
    """Collects the launches that a GPU, or the CPU, would have been given."""

    framework, unit_strides = "meta", False

    def __init__(self, gpu: bool) -> None:
        self.device = Device("meta-gpu" if gpu else "meta-cpu")
        self.launches: list[Any] = []
        self._addresses = itertools.count(1 << 44, 1 << 44)

    def array(self, shape: Shape, dtype: Any) -> Any:
        """A new MetaArray, which stands in for an array of any framework."""
        return self.empty(shape, as_dtype(dtype))[0]

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        strides, address = dense_strides(shape, dtype.size), next(self._addresses)
        if order:
            shape, strides = tuple(shape[a] for a in order), tuple(strides[a] for a in order)
        return MetaArray(self, shape, strides, dtype, address), address

    def stream(self) -> int:
        return 0

    def claim(self, array: Any, argument: str) -> None:
        """A meta array is never written."""

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        return array


def _inspect(meta: MetaArray, argument: str) -> tuple[int, tuple[Any, ...]]:
    return meta.address, meta[:4]


INSPECTORS[MetaArray] = _inspect
