"""The types in public signatures, by which a type checker knows that a tensor gives a tensor."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar


class Array(Protocol):
    """An array of NumPy, PyTorch, CuPy or JAX, or a Volume."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


# One array, or a list of samples whose sizes may differ.
Arrays = Array | Sequence[Array]
ArrayT = TypeVar("ArrayT", bound=Array)
ArraysT = TypeVar("ArraysT", bound=Arrays)
