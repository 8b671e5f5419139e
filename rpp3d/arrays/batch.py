"""One view of a batch, a sample, a bare volume or a list of samples."""

import functools
import operator
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.spec import (
    Spec,
    narrowed,
    packed_spec_of,
    reordered,
    rows_key,
    rows_of,
    spec_of,
    thinned,
)
from rpp3d.geometry.layouts import check_layout
from rpp3d.geometry.parameters import Ints


class Batch:
    """Sample n starts at `base + spec.offsets[n]`, plus `offsets[n]` where there are any."""

    __slots__ = ("base", "offsets", "spec", "value")

    def __init__(self, spec: Spec, base: int, offsets: Ints | None, value: Any) -> None:
        self.spec, self.base, self.offsets = spec, base, offsets
        self.value = value  # the array or list that owns the memory

    def starts(self) -> Ints:
        """Gives the offset of each sample from the base."""
        return self.spec.offsets if self.offsets is None else self.offsets

    def narrow(self, start: Ints | None, size: Ints) -> "Batch":
        """Views a box in each sample. Both have the columns C, D, H, W, and one row or N."""
        spec = narrowed(self.spec, rows_key(size), start is not None)
        if start is None:
            return Batch(spec, self.base, self.offsets, self.value)
        offsets = self.starts() + (start * self.spec.strides).sum(axis=1)
        return Batch(spec, self.base, offsets, self.value)

    def reorder(self, order: str) -> "Batch":
        """Views the spatial axes in another order, such as "WHD"."""
        return Batch(reordered(self.spec, order), self.base, self.offsets, self.value)

    def take(self, samples: Ints) -> "Batch":
        """Views the samples with these numbers."""
        shape, strides = (
            rows_key(rows_of(t, samples)) for t in (self.spec.shape, self.spec.strides)
        )
        spec = thinned(self.spec, len(samples), shape, strides)
        return Batch(spec, self.base, self.starts()[samples], self.value)

    def spans(self) -> tuple[Ints, Ints]:
        """Gives the addresses at which the samples begin and end, without the empty samples."""
        begin, end = (self.base + self.starts() + edge for edge in self.spec.span)
        return begin[begin < end], end[begin < end]


def as_batch(x: Any, layout: str, argument: str = "x") -> Batch:
    """Views the user's array, or their list, which must not be empty."""
    if type(layout) is not str:
        check_layout(layout)
    if type(x) not in (list, tuple):
        address, key = inspect(x, argument)
        return Batch(_array_spec(key, layout, address & 15, argument), address, None, x)
    return _list_batch(_list_spec, x, layout, argument)


def as_packed(x: Any, argument: str = "x") -> Batch:
    """Views the user's array or list in the layout NC4DHW4."""
    if type(x) not in (list, tuple):
        address, key = inspect(x, argument)
        return Batch(_packed_spec((key,), False, address & 15, argument), address, None, x)
    return _list_batch(_packed_spec, x, True, argument)


def _list_batch(make_spec: Any, x: Any, how: Any, argument: str) -> Batch:
    inspected = [inspect(item, f"{argument}[{index}]") for index, item in enumerate(x)]
    addresses, keys = zip(*inspected, strict=True)
    low_bits = functools.reduce(operator.or_, addresses) & 15
    make = make_spec if len(x) <= 64 else make_spec.__wrapped__  # a long list is not cached
    return Batch(make(keys, how, low_bits, argument), 0, np.array(addresses, np.int64), x)


def view_like(x: Any, spec: Spec, argument: str = "x") -> Batch:
    """Views `x` in the layout of `spec`."""
    return (
        as_batch(x, spec.layout, argument) if spec.lane_stride is None else as_packed(x, argument)
    )


def is_empty_list(x: Any) -> bool:
    return type(x) in (list, tuple) and not x


@functools.lru_cache(maxsize=1024)
def _array_spec(key: tuple[Any, ...], layout: str, low_bits: int, argument: str) -> Spec:
    return spec_of([facts(key, argument)], False, layout, low_bits, argument)


@functools.lru_cache(maxsize=256)
def _list_spec(keys: tuple[Any, ...], layout: str, low_bits: int, argument: str) -> Spec:
    arrays = [facts(key, f"{argument}[{index}]") for index, key in enumerate(keys)]
    return spec_of(arrays, True, layout, low_bits, argument)


@functools.lru_cache(maxsize=256)
def _packed_spec(keys: tuple[Any, ...], is_list: bool, low_bits: int, argument: str) -> Spec:
    return packed_spec_of([facts(key, argument) for key in keys], is_list, low_bits, argument)


def is_same_view(a: Batch, b: Batch) -> bool:
    return (
        a.base == b.base
        and a.spec.dtype.size == b.spec.dtype.size
        and np.array_equal(a.spec.strides, b.spec.strides)
        and np.array_equal(a.starts(), b.starts())
    )


def overlap(a: Batch, b: Batch) -> bool:
    """Says whether the bytes between the ends of any sample of one meet those of the other."""
    if a.offsets is None and b.offsets is None:
        (a_begin, a_end), (b_begin, b_end) = _whole_span(a.spec), _whole_span(b.spec)
        if a.base + a_end <= b.base + b_begin or b.base + b_end <= a.base + a_begin:
            return False
    (begins, ends), (other_begins, other_ends) = a.spans(), b.spans()
    begun = np.searchsorted(np.sort(begins), other_ends, "left")
    ended = np.searchsorted(np.sort(ends), other_begins, "right")
    return bool((begun > ended).any())


@functools.lru_cache(maxsize=256)
def _whole_span(spec: Spec) -> tuple[int, int]:
    last = (spec.count - 1) * (spec.step or 0)
    begin, end = spec.span
    return int(begin.min(initial=0)) + min(last, 0), int(end.max(initial=0)) + max(last, 0)
