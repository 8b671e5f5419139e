"""Steps that resize as torch's interpolate does, which MONAI's Resize and Zoom call."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.integrations.monai.base_steps import (
    Occasional,
    as_given,
    linear_move,
    or_own,
    read_sizes,
)
from rpp3d.kernels.warp.taps import Taps, single_taps
from rpp3d.program.alone_ops import TapsOp
from rpp3d.program.domains import FINITE, Domain
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map, centre_cut
from rpp3d.transforms.fields import each, flag
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting

CORNERS = "linear, with aligned corners"
_ZOOM = Domain("above 0 and at most 1000", 1e-30, 1000)


def resizing_taps(mode: str, old: int, new: int) -> Taps:
    """The table of one axis. Its positions are float32, as torch's are."""
    index = np.arange(new)
    if mode == "area":
        first, end = index * old // new, -(-(index + 1) * old // new)
        counts = (end - first)[:, None]
        return Taps(first, (np.arange(counts.max()) < counts) / counts)
    ratio = np.float32(old) / np.float32(new)
    place: Floats = index.astype(np.float32)
    if mode.startswith("nearest"):
        place += 0.5 * (mode == "nearest-exact")
        return single_taps(np.minimum((place * ratio).astype(np.int64), old - 1))
    if mode == CORNERS:
        place *= np.float32(old - 1) / np.float32(max(new - 1, 1))
    else:
        place = (place + 0.5) * ratio - 0.5
    part, first = np.modf(place.clip(0, old - 1))
    return Taps(first.astype(np.int64), np.stack([1 - part, part], axis=1))


def shifted_taps(taps: Taps, start: int, size: int, border: str) -> Taps:
    """The `size` rows from `start` on, with a border of numpy.pad's where there are none."""
    count = len(taps.first)
    widths = max(-start, 0), max(start + size - count, 0)
    mode: Any = border
    rows = np.pad(np.arange(1, count + 1), widths, mode)[max(start, 0) :][:size] - 1
    return Taps(np.where(rows < 0, -taps.weights.shape[1], taps.first[rows]), taps.weights[rows])


class _Interpolating(Occasional, abc.ABC, internal=True):
    """Has a mode for each key. The affine goes by that of the first, as do keys without one."""

    modes: Mapping[str, str] = setting(as_given, kw_only=True)

    @abc.abstractmethod
    def _resized(self, params: StepParams, shape: Ints) -> Ints: ...

    def _mode(self, key: str = "") -> str:
        return self.modes.get(key) or next(iter(self.modes.values()))

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        size = self._resized(params, grid.shape)
        if size.size and size.min() < 1:
            raise ArgumentError(f"it leaves no voxel of a volume of {grid.shape.min(0).tolist()}")
        if self._mode() == CORNERS:
            scale = np.where(size > 1, (grid.shape - 1) / np.maximum(size - 1, 1), grid.shape)
            return linear_move(axis_map(scale, 0 * scale), size, grid)
        return linear_move(axis_map(scale := grid.shape / size, (scale - 1) / 2), size, grid)

    def _taps(self, key: str, params: StepParams, shape: Ints) -> list[Taps]:
        size = self._resized({name: v[None] for name, v in params.items()}, shape[None])[0]
        return list(map(resizing_taps, [self._mode(key)] * 3, shape.tolist(), size.tolist()))

    def _op(self, **traits: Any) -> TapsOp:
        return TapsOp(
            move=self._move,
            taps=self._taps,
            copies=lambda key: self._mode(key).startswith("nearest"),
            interpolation="linear",
            **traits,
        )


class Resize(_Interpolating):
    """Resizes to `spatial_size`, or with `longest` in proportion until the longest axis has it."""

    spatial_size: Sequence[int] = setting(read_sizes)
    longest: bool = setting(flag, default=False)

    def _resized(self, params: StepParams, shape: Ints) -> Ints:
        if not self.longest:
            return or_own(self.spatial_size, shape)
        scale = self.spatial_size[0] / shape.max(axis=1, keepdims=True)
        size: Ints = np.rint(shape * scale).astype(np.int64)
        return size

    def _lower(self) -> TapsOp:
        return self._op(fixes_size=min(self.spatial_size) > 0 and not self.longest)


class Zoom(_Interpolating):
    """Resizes by a factor from `min_zoom` to `max_zoom`, and with `keep_size` crops or pads back.

    There is one factor for all axes, one for D and H and another for W, or one for each axis.
    """

    min_zoom: Sequence[float] = setting(each(_ZOOM, 3))
    max_zoom: Sequence[float] = setting(each(_ZOOM, 3))
    keep_size: bool = setting(flag, default=True)
    borders: Mapping[str, str] = setting(as_given, kw_only=True)
    fill: float = setting(FINITE, default=0, kw_only=True)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        low, count = np.array(self.min_zoom), len(self.min_zoom)
        zoom = low + (self.max_zoom - low) * rng.uniform(count)
        return {"zoom": zoom[:, [0, (count - 1) // 2, -1]]}

    def _domains(self) -> dict[str, Domain]:
        return {"zoom": _ZOOM}

    def _resized(self, params: StepParams, shape: Ints) -> Ints:
        size: Ints = (shape * params["zoom"]).astype(np.int64)
        return size

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        move = super()._move(params, grid)
        if not self.keep_size:
            return move
        back = axis_map(None, _start_of_fit(move.shape, grid.shape))
        return move._replace(matrix=move.matrix @ back, shape=grid.shape)

    def _taps(self, key: str, params: StepParams, shape: Ints) -> list[Taps]:
        tables = super()._taps(key, params, shape)
        if not self.keep_size:
            return tables
        start = _start_of_fit(np.array([len(taps.first) for taps in tables]), shape)
        borders = [self.borders.get(key, "edge")] * 3
        return list(map(shifted_taps, tables, start.tolist(), shape.tolist(), borders))

    def _lower(self) -> TapsOp:
        return self._op(fill=self.fill)


def _start_of_fit(shape: Ints, size: Ints) -> Ints:
    """Where a box of `size` starts that is cut from the middle, or padded evenly."""
    return np.where(shape > size, centre_cut(shape, size), -((size - shape) // 2))
