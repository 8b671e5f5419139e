"""Which axis of an array is which."""

from typing import Any, Literal

from rpp3d.errors import ArgumentError

Layout = Literal["NCDHW", "NDHWC"]
LayoutOrPacked = Literal["NCDHW", "NDHWC", "NC4DHW4"]
LAYOUTS = ("NCDHW", "NDHWC")
SPATIAL = "DHW"

# Kernels hold an index along one axis in 32 bits, and a reflection doubles it.
MAX_EXTENT = 2**30 - 1


def check_layout(layout: Any) -> None:
    if not isinstance(layout, str) or layout not in LAYOUTS:
        raise ArgumentError(f"layout is {layout!r}; expected 'NCDHW' or 'NDHWC'")


def axis_letters(layout: str, rank: int) -> str:
    """Names the axes of a batch (rank 5), a sample (4) or a bare volume (3)."""
    return SPATIAL if rank == 3 else layout[5 - rank :]


def dense_strides(dims: tuple[int, ...], itemsize: int = 1) -> tuple[int, ...]:
    """Gives the strides of a C-ordered array without gaps."""
    strides = [itemsize] * len(dims)
    for axis in range(len(dims) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(dims[axis], 1)
    return tuple(strides)


def span(dims: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """Gives the first byte that an array touches and the one after its last, from element 0."""
    if 0 in dims:
        return 0, 0
    reach = [(dim - 1) * stride for dim, stride in zip(dims, strides, strict=True)]
    return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + itemsize


def may_overlap_itself(dims: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Says whether elements may share memory. None do if each axis steps over the finer ones."""
    covered = itemsize
    for stride, dim in sorted((abs(s), d) for s, d in zip(strides, dims, strict=True) if d > 1):
        if stride < covered:
            return 0 not in dims
        covered += (dim - 1) * stride
    return False
