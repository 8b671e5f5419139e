"""Steps that crop and pad by MONAI's rules, in which a crop never reaches beyond its volume."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.integrations.monai.base_steps import as_given, by_axis, or_own, read_sizes
from rpp3d.integrations.monai.zoom_steps import shifted_taps
from rpp3d.kernels.warp.taps import Taps, single_taps
from rpp3d.program.alone_ops import TapsOp
from rpp3d.program.domains import EXTENDED, FINITE
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map, centre_cut
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.fields import flag, whole
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial


class Cut(Spatial, abc.ABC, internal=True):
    """A step that takes a box which lies within the volume."""

    @abc.abstractmethod
    def _box(self, params: StepParams, shape: Ints) -> tuple[Ints, Ints]:
        """Gives the start and the size of each sample's box."""

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        start, size = self._box(params, grid.shape)
        if ((size < 1) | (start < 0) | (start + size > grid.shape)).any():
            raise ArgumentError(
                f"its box is empty, or leaves a volume of {tuple(grid.shape.min(0).tolist())}"
            )
        return Move(axis_map(None, start), size, grid.spacing)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, cuts=True, fixes_size=True)


class SpatialCrop(Cut):
    """Takes a slice of each axis, given as its start and stop."""

    slices: Sequence[tuple[int | None, int | None]] = setting(as_given)

    def _box(self, params: StepParams, shape: Ints) -> tuple[Ints, Ints]:
        ends = [
            [slice(*pair).indices(n)[:2] for pair, n in zip(self.slices, row, strict=True)]
            for row in shape.tolist()
        ]
        start, stop = np.array(ends).transpose(2, 0, 1)
        return start, stop - start


class CenterSpatialCrop(Cut):
    """Takes `roi_size` voxels from the middle, or the share `roi_scale` of the volume's size."""

    roi_size: Sequence[int] = setting(read_sizes, default=0)
    roi_scale: Sequence[float] = setting(by_axis(FINITE), default=0)

    def _box(self, params: StepParams, shape: Ints) -> tuple[Ints, Ints]:
        size = np.minimum(_size_of(self.roi_size, self.roi_scale, shape), shape)
        return centre_cut(shape, size), size


class RandSpatialCrop(CenterSpatialCrop):
    """Also draws where the box lies, or its size up to a largest one, or both."""

    max_roi_size: Sequence[int] = setting(read_sizes, default=0)
    max_roi_scale: Sequence[float] = setting(by_axis(FINITE), default=0)
    random_center: bool = setting(flag, default=True)
    random_size: bool = setting(flag, default=False)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        shape = np.broadcast_to(grid.shape, (rng.count, 3))
        size = _size_of(self.roi_size, self.roi_scale, shape)
        if self.random_size:
            largest = _size_of(self.max_roi_size, self.max_roi_scale, shape)
            if (size > largest).any():
                raise ArgumentError("roi_size is larger than max_roi_size, or than the volume")
            size = size + rng.integers(largest - size + 1, 3)
        size = np.minimum(size, shape)
        start = rng.integers(shape - size + 1, 3) if self.random_center else centre_cut(shape, size)
        return {"start": start, "size": size}

    def _box(self, params: StepParams, shape: Ints) -> tuple[Ints, Ints]:
        return params["start"], params["size"]


def _size_of(sizes: Sequence[int], shares: Sequence[float], shape: Ints) -> Ints:
    return or_own(sizes, or_own(np.ceil(shape * shares).astype(np.int64), shape))


class Pad(Spatial):
    """Adds `before` and `after` voxels, then pads to `spatial_size` and to a multiple of `k`.

    That padding is even, with an odd voxel after, or with `at_end` all after.
    """

    before: Sequence[int] = setting(by_axis(whole(0)), default=0)
    after: Sequence[int] = setting(by_axis(whole(0)), default=0)
    spatial_size: Sequence[int] = setting(read_sizes, default=0)
    k: Sequence[int] = setting(read_sizes, default=0)
    at_end: bool = setting(flag, default=False)
    borders: Mapping[str, str] = setting(as_given, kw_only=True)
    fill: float = setting(EXTENDED, default=0, kw_only=True)

    def _box(self, shape: Ints) -> tuple[Ints, Ints]:
        least, k = shape + np.add(self.before, self.after), np.maximum(self.k, 1)
        size = -(-np.maximum(least, self.spatial_size) // k) * k
        return -((size - least) // 2) * (not self.at_end) - self.before, size

    def _pads(self, shape: Ints) -> Flags:
        pads: Flags = (self._box(shape)[1] != shape).any(axis=1)
        return pads

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        start, size = self._box(grid.shape)
        return Move(axis_map(None, start), size, grid.spacing)

    def _taps(self, key: str, params: StepParams, shape: Ints) -> list[Taps]:
        tables, (start, size) = [single_taps(np.arange(n)) for n in shape], self._box(shape)
        borders = [self.borders.get(key, "constant")] * 3
        return list(map(shifted_taps, tables, start.tolist(), size.tolist(), borders))

    def _lower(self) -> ResampleOp:
        border, *others = dict.fromkeys(self.borders.values())
        traits: dict[str, Any] = {"move": self._move, "border": border, "fill": self.fill}
        if others:
            return TapsOp(taps=self._taps, copies=lambda key: True, reads_outside=True, **traits)
        return ResampleOp(reads_outside=self._pads, **traits)
