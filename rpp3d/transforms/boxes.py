"""Steps that change a volume's size and keep its orientation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.transforms.fields import (
    POSITIVE,
    PROBABILITY,
    Numbers,
    fills,
    one_of,
    optional,
    triple,
    whole,
)
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import GridInfo, Move, Spatial, StepParams, axis_map

Size = int | Sequence[int] | NDArray[np.integer[Any]]
read_size = triple(whole(1))
read_interpolation = one_of(("nearest", "linear", "cubic"))


class Bordered(Spatial):
    border: str = setting(one_of(BORDERS), default="constant", kw_only=True)
    fill: float | Mapping[str, float] = setting(fills, default=0, kw_only=True)

    def _reads_outside(self, shape: Ints) -> bool:
        return True


class _Crop(Bordered):
    size: Size = setting(read_size)
    _fixes_size = True

    def _reads_outside(self, shape: Ints) -> bool:
        return bool((shape < self.size).any())


class CenterCrop(_Crop):
    """The box of `size` that starts at n // 2 − size // 2."""

    def _move(self, drawn: StepParams, grid: GridInfo) -> Move:
        size = np.array([self.size])
        return Move(axis_map(None, grid.shape // 2 - size // 2), size, grid.spacing)


class RandomCrop(_Crop):
    """A box of `size` anywhere in the volume. A shorter axis lies in the middle of the box.

    With probability `foreground` it is centred, as far as it fits, on a random voxel of a random
    class that is present. With `components`, it lies instead around or within one of that many
    largest connected components of the class.
    """

    foreground: float = setting(PROBABILITY, default=0)
    components: int | None = setting(optional(whole(1)), default=None, kw_only=True)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        room = grid.shape - self.size
        start = rng.integers(room + 1, 3)
        if self.foreground:
            numbers = rng.uniform(6)
            for sample in (numbers[:, 0] < self.foreground).nonzero()[0].tolist():
                if (chosen := self._near_foreground(grid, sample, numbers[sample])) is not None:
                    start[sample] = np.minimum(chosen, room[sample % len(room)]).clip(0)
        return {"start": np.where(room < 0, -(-room // 2), start)}

    def _near_foreground(self, grid: GridInfo, sample: int, numbers: Floats) -> Floats | None:
        classes, matrix = grid.foreground(sample, self.components)
        present = [classes[key] for key in sorted(classes) if len(classes[key])]
        if not present:
            return None
        locations = present[int(numbers[1] * len(present))]
        location = np.array(locations[int(numbers[2] * len(locations))], float).reshape(-1, 3)
        location[1:] -= 1  # a box's last voxel
        if matrix is not None:
            back = np.linalg.inv(matrix)
            middle = back[:3, :3] @ location.mean(axis=0) + back[:3, 3]
            half = abs(back[:3, :3]) @ (location[-1] - location[0]) / 2
            location = np.rint([middle - half, middle + half][: len(location)])
        size = np.array(self.size)
        if len(location) == 1:
            return np.asarray(location[0] - size // 2)
        flush = location[0], location[1] + 1 - size  # with either end of the box
        low, high = np.minimum(*flush).clip(0), np.maximum(*flush)
        high = np.minimum(high, grid.shape[sample % len(grid.shape)] - size)
        return np.asarray(low + np.floor(numbers[3:] * (high - low + 1)))

    def _move(self, drawn: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, drawn["start"]), np.array([self.size]), grid.spacing)


class Pad(Bordered):
    """Adds `before` and `after` voxels, as many after as before unless given.

    Or pads to at least `size`, then to a `multiple`, evenly; an odd voxel goes after.
    """

    before: Size = setting(triple(whole(0)), default=0)
    after: Size | None = setting(optional(triple(whole(0))), default=None)
    size: Size = setting(read_size, default=1, kw_only=True)
    multiple: Size = setting(read_size, default=1, kw_only=True)

    def _move(self, drawn: StepParams, grid: GridInfo) -> Move:
        least = grid.shape + np.array(self.before) + np.array(self.after or self.before)
        shape = -(-np.maximum(least, self.size) // self.multiple) * self.multiple
        return Move(axis_map(None, -((shape - least) // 2) - self.before), shape, grid.spacing)


class Stretching(Spatial):
    """Keeps the faces of the volume where they are, and clamps at the edge, as `resize` does."""

    interpolation: str = setting(read_interpolation, default="linear", kw_only=True)
    _exact = False

    def _stretch(self, grid: GridInfo, shape: Ints) -> Move:
        scale = grid.shape / shape
        spacing = None if grid.spacing is None else grid.spacing * scale
        return Move(axis_map(scale, (scale - 1) / 2), shape, spacing)


class Resize(Stretching):
    """Resamples to `size`."""

    size: Size = setting(read_size)
    _fixes_size = True

    def _move(self, drawn: StepParams, grid: GridInfo) -> Move:
        return self._stretch(grid, np.array([self.size]))


class Resample(Stretching):
    """Resamples to the size whose voxels are nearest to `spacing`."""

    spacing: Numbers = setting(triple(POSITIVE))

    def _move(self, drawn: StepParams, grid: GridInfo) -> Move:
        if grid.spacing is None:
            raise ArgumentError("it needs the input's spacing: pass Volumes, files or spacing=")
        shape = np.rint(grid.shape * grid.spacing / self.spacing).clip(1, 2**40)
        return self._stretch(grid, shape.astype(np.int64))
