"""What rpp3d needs of an array library: memory, a stream, and the facts of an array."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.dtypes import DType, as_dtype

Shape = tuple[int, ...]


class Array(Protocol):
    """An array of NumPy, PyTorch, CuPy or JAX, or of another library that has DLPack."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def __dlpack__(self) -> Callable[..., object]: ...


class Device(NamedTuple):
    kind: str  # the name of its back end
    number: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.number}"


class Allocator(Protocol):
    """One framework on one device. There is a single object for each."""

    framework: str
    device: Device
    unit_strides: bool  # whether the framework counts strides in elements

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        """Returns a new array of `shape`, transposed to `order` if given, and its address."""

    def stream(self) -> int:
        """Returns the handle of the framework's current stream."""

    def claim(self, array: Any, argument: str) -> None:
        """Checks that the array may be written, and tells the framework that it will be."""

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        """Takes the framework's rfftn along `axes`, times `gains`, back without scaling it."""


def kind_of(allocator: Allocator) -> str:
    """Names the allocator's arrays for a message."""
    return f"a {allocator.framework} array on {allocator.device}"


def unlike_allocators(argument: str, given: Allocator, other: str, wanted: Allocator) -> Error:
    """Makes the error for an argument that must have the framework and device of another."""
    error = ArgumentError if given.framework == wanted.framework else ArgumentTypeError
    return error(f"{argument} is {kind_of(given)}; like {other}, it must be {kind_of(wanted)}")


class Facts(NamedTuple):
    """All that is known of one array but its address, in the same terms for every framework."""

    allocator: Allocator
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType


# Gives an array's address, then (place, shape, strides, dtype) in the framework's own terms.
# Those are only hashed on the way to a cached plan; `facts` translates them on a miss.
Inspector = Callable[[Any, str], tuple[int, tuple[Any, ...]]]


def facts(key: tuple[Any, ...], argument: str) -> Facts:
    allocator, shape, strides, native = key
    dtype = as_dtype(native, f"the dtype of {argument}")
    scale = dtype.size if allocator.unit_strides else 1
    return Facts(allocator, tuple(shape), tuple(s * scale for s in strides), dtype)
