"""Where the elements of a tensor lie in a buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.dtypes import DTypeLike, as_dtype
from rpp3d.geometry.layouts import (
    Layout,
    axis_letters,
    check_layout,
    dense_strides,
    span,
)
from rpp3d.geometry.parameters import integer

_MAX_BYTES = 2**63 - 1


@dataclass(frozen=True, init=False)
class Descriptor:
    """Says where the elements of a tensor lie in a buffer, for the calls of `rpp3d.rpp`.

    The first five arguments are also attributes.

    Args:
        dims: The sizes of 2 to 5 axes, in the order of `layout`.
        dtype: A dtype of NumPy or PyTorch, or the name of one.
        layout: "NCDHW", "NDHWC", or None if the axes have no such meaning.
        strides: The step along each axis, in elements; by default those of a dense tensor.
        offset_bytes: The place of the first element in the buffer.
        row_pitch: The number of voxels to which each row is padded, in place of `strides`.

    >>> padded = rpp3d.Descriptor((2, 1, 6, 7, 5), "int16", "NCDHW", row_pitch=8)
    >>> padded.strides, padded.required_bytes
    ((336, 336, 56, 8, 1), 1338)
    """

    dims: tuple[int, ...]
    dtype: np.dtype[Any] | str  # NumPy's, or "bfloat16", which it lacks
    layout: Layout | None
    strides: tuple[int, ...]
    offset_bytes: int

    def __init__(
        self,
        dims: Iterable[SupportsIndex],
        dtype: DTypeLike,
        layout: Layout | None = None,
        strides: Iterable[SupportsIndex] | None = None,
        offset_bytes: int = 0,
        *,
        row_pitch: int | None = None,
    ) -> None:
        dims, element = _tuple(dims, "dims", 0), as_dtype(dtype)
        if not 2 <= len(dims) <= 5:
            raise ArgumentError(f"dims is {dims}; a descriptor has 2 to 5 dims")
        if layout is not None:
            check_layout(layout)
            if len(dims) == 2:
                raise ArgumentError(f"layout {layout} needs 3 to 5 dims; pass None for {dims}")
        if strides is None:
            strides = dense_strides(_pitched(dims, layout, row_pitch))
        elif row_pitch is not None:
            raise ArgumentError("strides and row_pitch both set the strides; pass only one")
        strides = _tuple(strides, "strides")
        if len(strides) != len(dims):
            raise ArgumentError(f"strides is {strides}; expected one for each of dims {dims}")
        vars(self).update(
            dims=dims,
            dtype=element.name if element.name == "bfloat16" else element.numpy(),
            layout=layout,
            strides=strides,
            offset_bytes=integer(offset_bytes, "offset_bytes", 0),
        )
        begin, end = self._span()
        if begin < 0:
            raise BoundsError(
                f"strides {strides} reach {-begin} bytes before the buffer; "
                f"offset_bytes must be at least {self.offset_bytes - begin}"
            )
        if max(end, *(abs(s) * element.size for s in strides)) > _MAX_BYTES:
            raise ArgumentError(f"dims {dims} with strides {strides} need 2**63 bytes or more")

    @property
    def required_bytes(self) -> int:
        """The size of the smallest buffer that holds every element."""
        return self._span()[1]

    def check_fits(self, buffer_bytes: int) -> None:
        """Raises an error unless a buffer holds every element.

        Args:
            buffer_bytes: The size of the buffer, in bytes.
        """
        if self.required_bytes > integer(buffer_bytes, "buffer_bytes", 0):
            raise BoundsError(
                f"{self} needs a buffer of {self.required_bytes} bytes, "
                f"and this one has {buffer_bytes}"
            )

    def _span(self) -> tuple[int, int]:
        size = as_dtype(self.dtype).size
        begin, end = span(self.dims, tuple(s * size for s in self.strides), size)
        return self.offset_bytes + begin, self.offset_bytes + end


def _tuple(values: Any, argument: str, minimum: int | None = None) -> tuple[int, ...]:
    if not np.iterable(values):
        raise ArgumentTypeError(f"{argument} must be a sequence of integers, not {values!r}")
    first = itertools.islice(values, 16)  # enough to show that there are too many
    return tuple(integer(v, f"{argument}[{i}]", minimum) for i, v in enumerate(first))


def _pitched(dims: tuple[int, ...], layout: str | None, row_pitch: int | None) -> tuple[int, ...]:
    if row_pitch is None:
        return dims
    axis = axis_letters(layout, len(dims)).index("W") if layout else len(dims) - 1
    return (*dims[:axis], integer(row_pitch, "row_pitch", dims[axis]), *dims[axis + 1 :])
