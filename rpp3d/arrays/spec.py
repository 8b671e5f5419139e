"""All that a plan needs to know of a batch, which is everything but its address."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final, TypeVar, cast

import numpy as np

from rpp3d.arrays.allocator import Allocator, Facts
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.layouts import MAX_EXTENT, axis_letters, check_layout
from rpp3d.geometry.parameters import Ints

AXES = "CDHW"
PACKED: Final = "NC4DHW4"
LANES = 4
MAX_SAMPLES = 2**24
_FEW_SAMPLES, _MANY_SAMPLES = 2**10, 2**16

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Spec:
    """Samples with the axes C, D, H, W, whatever the user's layout and rank.

    Specs compare by identity, which is quick. The functions that make them remember their
    results, so that calls on like arrays meet the same spec and find its plans.
    """

    allocator: Allocator
    dtype: DType
    count: int
    shape: Ints  # one row if all samples are alike, else a row for each
    strides: Ints  # likewise, in bytes
    step: int | None  # bytes between samples; None if the batch carries an offset for each
    alignment: int  # a power of two, up to 16, that divides the address of every sample
    layout: str
    rank: int
    is_list: bool
    lane_stride: Ints | None = None  # NC4DHW4 only: C then counts groups of LANES channels

    @functools.cached_property
    def is_empty(self) -> bool:
        return not (self.count and self.shape.all(axis=1).any())

    @functools.cached_property
    def letters(self) -> str:
        """The axes of the user's array, or of each array in their list."""
        return axis_letters(self.layout, self.rank)

    @functools.cached_property
    def span(self) -> tuple[Ints, Ints]:
        """Each sample's first byte and the one after its last, from its first element."""
        reach = (self.shape - 1) * self.strides
        filled = self.shape.all(axis=1)
        begin, end = np.minimum(reach, 0).sum(1), np.maximum(reach, 0).sum(1) + self.dtype.size
        if self.lane_stride is not None:
            across = (LANES - 1) * self.lane_stride
            begin, end = begin + np.minimum(across, 0), end + np.maximum(across, 0)
        return begin * filled, end * filled

    @functools.cached_property
    def offsets(self) -> Ints:
        """The part of each sample's address that is known without the batch."""
        return np.arange(self.count) * (self.step or 0)

    def user_shape(self, row: int = 0) -> tuple[int, ...]:
        """Gives the shape of the user's array, or of one array in their list."""
        sizes = dict(zip(AXES, self.shape[row % len(self.shape)].tolist(), strict=True))
        lanes = () if self.lane_stride is None else (LANES,)
        return tuple(sizes.get(letter, self.count) for letter in self.letters) + lanes


def cached_on_spec(function: F) -> F:
    """Caches a function of a spec and more, the fewer results the larger the batch's tables are."""
    cached, briefly = (functools.lru_cache(maxsize=size)(function) for size in (256, 4))

    @functools.wraps(function)
    def lookup(spec: Spec, *arguments: Any) -> Any:
        if spec.count <= _FEW_SAMPLES:
            return cached(spec, *arguments)
        return (briefly if spec.count <= _MANY_SAMPLES else function)(spec, *arguments)

    def cache_clear() -> None:
        cached.cache_clear()
        briefly.cache_clear()

    lookup.cache_clear = cache_clear  # type: ignore[attr-defined]
    return cast(F, lookup)


def alignment_of(*values: int | Ints) -> int:
    """Finds the largest power of two, up to 16, that divides all values."""
    bits = 16
    for value in values:
        bits |= value if isinstance(value, int) else int(np.bitwise_or.reduce(value, axis=None))
    return bits & -bits


def rows_key(rows: Ints) -> bytes:
    """Makes a table of four columns hashable, and folds its rows into one if all are equal."""
    alike = len(rows) > 1 and (rows == rows[0]).all()
    return (rows[:1] if alike else rows).astype(np.int64, copy=False).tobytes()


def key_rows(key: bytes) -> Ints:
    return np.frombuffer(key, np.int64).reshape(-1, 4)


def spec_of(arrays: list[Facts], is_list: bool, layout: str, low_bits: int, argument: str) -> Spec:
    """Checks one array, or the arrays of a list. `low_bits` are those of their addresses."""
    check_layout(layout)
    first, rank = arrays[0], len(arrays[0].shape)
    if not 3 <= rank <= 5 - is_list:
        expected = "" if is_list else f"a batch ({layout}), "
        raise ArgumentError(
            f"{argument}{'[0]' * is_list} has shape {first.shape}; "
            f"expected {expected}a sample ({layout[1:]}) or a volume (DHW)"
        )
    for index, array in enumerate(arrays):
        if (array.allocator, array.dtype, len(array.shape)) != (first.allocator, first.dtype, rank):
            error = ArgumentError if array.dtype == first.dtype else ArgumentTypeError
            raise error(
                f"{argument}[{index}] is {_kind(array)}, and {argument}[0] is {_kind(first)}; "
                "the samples of a list may differ only in size"
            )
    letters = axis_letters(layout, rank)
    count = first.shape[0] if rank == 5 else len(arrays)
    columns = [letters.find(letter) for letter in AXES]  # -1, the appended one, for a missing C
    shape = np.array([(*array.shape, 1) for array in arrays], np.int64)[:, columns]
    strides = np.array([(*array.strides, 0) for array in arrays], np.int64)[:, columns]
    check_limits(count, shape, argument)
    step = None if is_list else first.strides[0] if rank == 5 and count > 1 else 0
    alignment = alignment_of(low_bits, step or 0)
    shape, strides = key_rows(rows_key(shape)), key_rows(rows_key(strides))
    return Spec(
        first.allocator, first.dtype, count, shape, strides, step, alignment, layout, rank, is_list
    )


def packed_spec_of(arrays: list[Facts], is_list: bool, low_bits: int, argument: str) -> Spec:
    """Checks one array, or the arrays of a list, in the layout NC4DHW4."""
    for index, array in enumerate(arrays):
        if not 5 <= len(array.shape) <= 6 - is_list or array.shape[-1] != LANES:
            raise ArgumentError(
                f"{argument}{f'[{index}]' * is_list} has shape {array.shape}; expected "
                f"{'a batch (N, C/4, D, H, W, 4) or ' * (not is_list)}a sample (C/4, D, H, W, 4)"
            )
    groups = [a._replace(shape=a.shape[:-1], strides=a.strides[:-1]) for a in arrays]
    lane_stride = np.array([array.strides[-1] for array in arrays], np.int64)
    if (lane_stride == lane_stride[0]).all():
        lane_stride = lane_stride[:1]
    return replace(spec_of(groups, is_list, "NCDHW", low_bits, argument), lane_stride=lane_stride)


def check_limits(count: int, shape: Ints, argument: str) -> None:
    if count > MAX_SAMPLES:
        raise ArgumentError(f"{argument} has {count} samples; the limit is {MAX_SAMPLES}")
    if shape.size and shape.max() > MAX_EXTENT:
        raise ArgumentError(f"{argument} has an axis of {shape.max()}; the limit is {MAX_EXTENT}")
    if shape.size and count * shape.prod(axis=1, dtype=np.float64).max() >= 2**56:
        raise ArgumentError(f"{argument} has 2**56 elements or more, which is past the limit")


def _kind(array: Facts) -> str:
    allocator = array.allocator
    return f"a {len(array.shape)}-D {array.dtype} {allocator.framework} array on {allocator.device}"


@cached_on_spec
def narrowed(spec: Spec, shape: bytes, moved: bool) -> Spec:
    """Gives the spec of boxes within the samples: at their origins, or anywhere if `moved`."""
    if not moved:
        return replace(spec, shape=key_rows(shape))
    alignment = alignment_of(spec.alignment, spec.strides * (spec.shape > 1))
    return replace(spec, shape=key_rows(shape), step=None, alignment=alignment)


@cached_on_spec
def reordered(spec: Spec, order: str) -> Spec:
    """Gives the spec of the same memory, with the axes that `order` names as D, H and W."""
    columns = [AXES.index(letter) for letter in "C" + order]
    return replace(spec, shape=spec.shape[:, columns], strides=spec.strides[:, columns])


@cached_on_spec
def thinned(spec: Spec, count: int, shape: bytes, strides: bytes) -> Spec:
    """Gives the spec of some of the samples."""
    return replace(spec, count=count, shape=key_rows(shape), strides=key_rows(strides), step=None)


def rows_of(table: Ints, samples: Ints) -> Ints:
    """Picks some samples' rows from a table that has one row or a row for each."""
    return table if len(table) == 1 else table[samples]


def with_channels(channels: Ints | int, spatial: Ints) -> Ints:
    """Puts a column for C before those for D, H and W."""
    rows = np.empty((max(np.size(channels), len(spatial)), 4), np.int64, "F")  # quick by column
    rows[:, 0], rows[:, 1:] = channels, spatial
    return rows


@cached_on_spec
def stacked(samples: Spec) -> Spec:
    """Gives the spec of one batch that would hold the samples of a list."""
    return replace(samples, rank=5, is_list=False)
