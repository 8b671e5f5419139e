"""The base of the stencils that work on whole planes, which must be dense and hold floats."""

import abc
from dataclasses import replace
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec, key_rows, rows_key, with_channels
from rpp3d.backends.tables import Columns
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter.filter_pass import real_type
from rpp3d.kernels.passes import Epilogue, no_stages
from rpp3d.kernels.pointwise.pointwise import Pointwise, choose_walk
from rpp3d.kernels.scratch import scratch


class DenseFilter(abc.ABC):
    """A `PlaneKernel` whose `filter` sees only the planes that drew it, each as a sample.

    Planes that are not dense floats are copied in. Results are copied out if the same holds for
    them, or if stages or statistics ride on the pass.
    """

    follows_flips = False

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, words: tuple[str, ...]) -> None:
        real = real_type(epilogue)
        dense = self._dense = replace(
            dst, dtype=real, strides=_strides(dst.shape, real), alignment=16
        )
        self._default = dict(epilogue.lane)
        walk = choose_walk(dense, dst, True, epilogue.reads_coordinates, 1)
        self._out = Pointwise(dense, dst, epilogue, walk)
        self.planes, self.blocks = self._out.planes, self._out.blocks
        self._in: Pointwise | None = None
        if not _is_dense(src, real):
            plain = no_stages(src, dense)._replace(partial=True)
            self._in = Pointwise(src, dense, plain, choose_walk(src, dense, True, False, 1))
        self._can_write = _is_dense(dst, real)
        self._offsets = [self.planes.offsets(spec, spec.offsets) for spec in (src, dst)]
        self._sizes = self.planes.by_job(dst.shape[:, 1:])
        self._all, self._is_partial = np.arange(len(self.blocks)), epilogue.partial
        self.launches = self._out.launches + (self._in.launches if self._in else [])
        rides = bool(self._default["on"] & self._default["on"] - 1 or self._default["measure"])
        copy_out = ("copy into the result",) * (rides or not self._can_write)
        self.sweeps = ("copy into C order",) * bool(self._in) + words + copy_out

    @abc.abstractmethod
    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Any) -> None:
        """Fills dst. The planes were these `channels`, and `values` have a row for each."""

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, *values: Any) -> None:
        on, measure = (np.asarray(columns.get(f"lane.{n}", v)) for n, v in self._default.items())
        chosen = np.flatnonzero(on) if self._is_partial and on.ndim else self._all
        sizes = self._sizes if len(self._sizes) == 1 else self._sizes[chosen]
        spec = _planes_spec(self._dense, len(chosen), _key(sizes))

        def where_they_lie(side: int, name: str) -> Batch:
            offsets, base = columns.get(name, self._offsets[side])[chosen, 0], buffers[side].base
            own = spec if alignment_of(base, offsets) == 16 else _unaligned(spec)
            return Batch(own, base, offsets, [buffer.value for buffer in buffers])

        def for_all(planes: Batch) -> Ints:
            offsets = np.zeros((len(self._all), 1), np.int64)
            offsets[chosen, 0] = planes.starts()
            return offsets

        if self._in:
            src = temporary(spec)
            own = {"lane.src": columns.get("lane.src", self._offsets[0]), "lane.dst": for_all(src)}
            own["lane.on"] = on.reshape(-1, 1)
            self._in((buffers[0], src, *buffers[1:]), own)
        else:
            src = where_they_lie(0, "lane.src")
        is_last = self._can_write and not ((on & on - 1).any() or measure.any())
        dst = where_they_lie(1, "lane.dst") if is_last else temporary(spec)
        rows = (_rows(value, len(self._all))[chosen] for value in values)
        self.filter(src, dst, self._out.launches[0].jobs["lane"]["channel"][chosen], *rows)
        if not is_last:
            self._out((dst, *buffers[1:]), columns | {"lane.src": for_all(dst)})


def temporary(planes: Spec) -> Batch:
    """New memory for dense planes."""
    spec, offsets, size = _layout(planes)
    memory = scratch(planes, size)
    return Batch(spec, memory.base, offsets, memory.value)


@cached_on_spec
def _layout(planes: Spec) -> tuple[Spec, Ints, int]:
    sizes = np.broadcast_to(-(-planes.span[1] // 16) * 16, planes.count)
    spec = planes if planes.alignment == 16 else replace(planes, alignment=16)
    return spec, np.cumsum(sizes) - sizes, int(sizes.sum())


def _rows(value: Any, count: int) -> Any:
    """A column, whose rows are each for an even share of the planes, with a row for each."""
    return value if len(value) == count else value.repeat(count // len(value), 0)


def _key(sizes: Ints) -> bytes:
    return rows_key(with_channels(1, sizes))


def _strides(shape: Ints, dtype: DType) -> Ints:
    strides = np.full_like(shape, dtype.size)
    strides[:, :3] *= np.cumprod(shape[:, :0:-1], axis=1)[:, ::-1]
    return strides


def _is_dense(spec: Spec, real: DType) -> bool:
    agree = (spec.strides == _strides(spec.shape, real)) | (spec.shape == 1)
    return spec.dtype == real and bool(agree[:, 1:].all())


@cached_on_spec
def _planes_spec(like: Spec, count: int, shape: bytes) -> Spec:
    rows, dtype = key_rows(shape), like.dtype
    return Spec(
        like.allocator, dtype, count, rows, _strides(rows, dtype), None, 16, "NCDHW", 4, True
    )


@cached_on_spec
def _unaligned(spec: Spec) -> Spec:
    return replace(spec, alignment=spec.dtype.size)
