"""Steps that resample a volume to another size or spacing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, warn
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.geometry.units import MILLIMETRES, read_unit
from rpp3d.program.domains import POSITIVE
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.transforms.fields import (
    by_axis,
    flag,
    read_interpolation,
    whole,
)
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial
from rpp3d.transforms.types import ImageInterpolation, Numbers, Size

_SUSPECT_FACTOR = 100  # voxels that grow by more than this suggest a mistaken unit


class _Stretching(Spatial, internal=True):
    """A step that keeps the volume's faces in place and repeats its edge, as `resize` does."""

    interpolation: ImageInterpolation = setting(read_interpolation, default="linear", kw_only=True)
    antialias: bool = setting(flag, default=False, kw_only=True)

    def _check(self) -> None:
        if self.antialias and self.interpolation == "nearest":
            raise ArgumentError("antialias mixes voxels, which interpolation 'nearest' must not")

    def _stretch(self, grid: GridInfo, shape: Ints) -> Move:
        scale = grid.shape / shape
        spacing = None if grid.spacing is None else grid.spacing * scale
        return Move(axis_map(scale, (scale - 1) / 2), shape, spacing, False)

    def _stretching_op(
        self, move: Callable[[StepParams, GridInfo], Move], **traits: Any
    ) -> ResampleOp:
        traits |= {"interpolation": self.interpolation, "antialias": self.antialias}
        return ResampleOp(move=move, stretches=True, **traits)


def _or_present(wanted: Any, present: NDArray[Any], factor: float = 1) -> Any:
    """Gives rows of what `by_axis` has read, with the present values for axes left out."""
    if not isinstance(wanted, Mapping):
        return np.multiply([wanted], factor)
    given = np.array([wanted.get(axis, 0) for axis in SPATIAL]) * factor
    return np.where(given, given, present)


class Resize(_Stretching):
    """Resamples a sample to a size, as `rpp3d.resize` does.

    Along an axis that goes from n to m voxels, the output voxel o reads the input at (o + ½) · n /
    m − ½. The voxels at the edge are repeated.

    Args:
        size: The new size. A mapping such as `{"H": 64, "W": 64}` leaves the other axes alone.
        interpolation: How images are interpolated: "linear", "nearest" or "cubic".
        antialias: Whether images and maps are smoothed along the axes that shrink. It cannot be
            combined with "nearest".

    >>> x = np.array([[[0, 2, 4, 6]]], np.float32)
    >>> rpp3d.Pipeline([T.Resize({"W": 2})])(x).tolist()
    [[[1.0, 5.0]]]
    """

    size: Size | Mapping[str, int] = setting(by_axis(whole(1)))

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return self._stretch(grid, _or_present(self.size, grid.shape))

    def _lower(self) -> ResampleOp:
        size: Any = self.size
        return self._stretching_op(self._move, fixes_size=len(size) == 3)


class Resample(_Stretching):
    """Resamples a sample to a voxel spacing.

    An axis of n voxels is resized to round(n · old spacing / `spacing`) voxels, as by `Resize`. The
    volume keeps its extent, so the new spacing is as near to the wanted one as a whole number of
    voxels allows. The old spacing comes from Volumes, from files, or from the call's `spacing=`.

    Args:
        spacing: The size of a new voxel: one number, or three for D, H and W. A mapping such as
            `{"H": 1, "W": 1}` leaves the other axes alone.
        unit: The unit of `spacing`: "m", "cm", "mm", "um", "nm" or "angstrom". The step warns if
            voxels would grow more than a hundredfold, as the unit is then probably wrong.
        interpolation, antialias: As for `Resize`.

    >>> scan = rpp3d.Volume(np.ones((4, 4, 4), np.float32))  # its voxels measure 1 mm
    >>> out = rpp3d.Pipeline([T.Resample((2, 1, 0.5))])(scan)
    >>> out.data.shape, out.spacing
    ((1, 2, 4, 8), (2.0, 1.0, 0.5))
    """

    spacing: Numbers | Mapping[str, float] = setting(by_axis(POSITIVE))
    unit: str = setting(read_unit, default="mm", kw_only=True)

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        if grid.spacing is None:
            raise ArgumentError("it needs the input's spacing: pass Volumes, files or spacing=")
        wanted = _or_present(self.spacing, grid.spacing, MILLIMETRES[self.unit])
        if len(far := grid.spacing[(wanted > _SUSPECT_FACTOR * grid.spacing).any(axis=1)]):
            warn(
                f"Resample's spacing, {self.spacing}, is in {self.unit}, and the voxels measure "
                f"{' × '.join(f'{size:.3g}' for size in far[0])} mm, so that few will be left; if "
                "it is in another unit, such as micrometres, pass unit='um'"
            )
        shape = np.rint(grid.shape * grid.spacing / wanted).clip(1, 2**40)
        return self._stretch(grid, shape.astype(np.int64))

    def _lower(self) -> ResampleOp:
        return self._stretching_op(self._move, frame=Frame.RESPACED)
