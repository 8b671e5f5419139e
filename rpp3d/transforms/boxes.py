"""Steps that change a volume's size and keep its orientation."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, warn
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.geometry.units import MILLIMETRES, read_unit
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.labels.classes import MAX_GROUPS, ClassGroup
from rpp3d.program.domains import FINITE, NOT_NEGATIVE, POSITIVE, PROBABILITY
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map, centre_cut
from rpp3d.program.measure import Query
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.program.roles import Fill
from rpp3d.transforms.distributions import check_weights
from rpp3d.transforms.fields import (
    Numbers,
    by_axis,
    each,
    fills,
    flag,
    one_of,
    optional,
    region,
    text,
    triple,
    whole,
)
from rpp3d.transforms.queries import Classes, Foreground, Masked
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial

Size = int | Sequence[int] | NDArray[np.integer[Any]]
read_size = triple(whole(1))
read_interpolation = one_of(("nearest", "linear", "cubic"))
_SUSPECT_FACTOR = 100  # voxels that grow by more than this suggest a mistaken unit


class Bordered(Spatial, internal=True):
    border: str = setting(one_of(BORDERS), default="constant", kw_only=True)
    fill: Fill = setting(fills, default=0, kw_only=True)

    def _bordered_op(
        self, move: Callable[[StepParams, GridInfo], Move], **traits: Any
    ) -> ResampleOp:
        traits.setdefault("reads_outside", True)
        return ResampleOp(move=move, border=self.border, fill=self.fill, **traits)


class _Crop(Bordered, abc.ABC, internal=True):
    size: Size = setting(read_size)

    @functools.cached_property
    def _size(self) -> Ints:
        return np.array([self.size])

    @abc.abstractmethod
    def _move(self, params: StepParams, grid: GridInfo) -> Move: ...

    def _pads(self, shape: Ints) -> Flags:
        pads: Flags = np.logical_or.reduce(shape < self._size, 1)
        return pads

    def _lower(self) -> ResampleOp:
        return self._bordered_op(self._move, reads_outside=self._pads, fixes_size=True, cuts=True)


class CenterCrop(_Crop):
    """The box of `size` that starts at n // 2 − size // 2."""

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, centre_cut(grid.shape, self._size)), self._size, grid.spacing)


def _read_class(value: Any, argument: str) -> Any:
    return (one_of(["foreground"]) if isinstance(value, str) else region)(value, argument)


def _group(given: Any, needs_mask: bool) -> ClassGroup:
    is_all = given == "foreground"
    return ClassGroup(() if is_all else given, positive=is_all, needs_mask=needs_mask)


def _located(measure: Any, query: Query, samples: list[int], numbers: Floats) -> dict[int, Floats]:
    """The answer to a query for each of these samples that has one."""
    answers = measure(query, samples, numbers.take(samples, 0)[:, 1:3]) if samples else ()
    return {n: answer for n, answer in zip(samples, answers, strict=True) if answer is not None}


class RandomCrop(_Crop):
    """A box of `size` anywhere in the volume. A shorter axis lies in the middle of the box.

    With probability `foreground` it is centred, as far as it fits, on a random voxel of a random
    class that is present. With `components`, it lies instead around or within one of that many
    largest connected components of the class.

    `classes` are those to aim at, and `weights` how likely each is. A class is a label, a list of
    labels, 0 for the background, or "foreground" for all labels above 0. `key` names the label, or
    points or boxes to aim at. With a `mask`, every centre is a voxel at which that volume is above
    `mask_above`. A centre that is aimed then moves by up to `jitter` voxels along each axis.

    >>> crop = RandomCrop(1, foreground=1, classes=[0, [1, 2]], weights=[0, 1])
    >>> rpp3d.Pipeline([crop])({"label": np.array([[[0, 3, 2, 0]]])})["label"].tolist()
    [[[2]]]
    """

    foreground: float = setting(PROBABILITY, default=0)
    components: int | None = setting(optional(whole(1)), default=None, kw_only=True)
    classes: Sequence[Any] | None = setting(
        optional(each(_read_class, MAX_GROUPS)), default=None, kw_only=True
    )
    weights: Sequence[float] | None = setting(
        optional(each(NOT_NEGATIVE, MAX_GROUPS)), default=None, kw_only=True
    )
    key: str | None = setting(optional(text), default=None, kw_only=True)
    mask: str | None = setting(optional(text), default=None, kw_only=True)
    mask_above: float = setting(FINITE, default=0, kw_only=True)
    jitter: Size = setting(triple(whole(0)), default=0, kw_only=True)

    def _check(self) -> None:
        if self.weights and not self.classes:
            raise ArgumentError("weights has one for each of classes, which is not given")
        check_weights(self.weights, len(self.classes or ()))
        if (self.classes or self.key) and not self.foreground:
            raise ArgumentError(
                f"{'classes' if self.classes else 'key'} says where to aim, and foreground, the "
                "share of the crops that are aimed, is 0; pass foreground=1 to aim all"
            )

    @functools.cached_property
    def _queries(self) -> tuple[Query, ...]:
        """The query of the aimed crops if there are any, and then that of the mask."""
        within: Any = {"mask": self.mask, "above": self.mask_above}
        aim = {"key": self.key, "components": self.components, **within}
        queries: list[Query] = []
        if self.classes:
            groups = tuple(_group(own, bool(self.mask)) for own in self.classes)
            weights = tuple(self.weights or [1] * len(groups))
            queries.append(Classes(groups=groups, weights=weights, **aim))
        elif self.foreground:
            queries.append(Foreground(**aim))
        if self.mask:
            queries.append(Masked(**within))
        return tuple(queries)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        room = grid.shape - self._size
        start = rng.integers(room + 1, 3)
        if grid.measure:
            numbers = rng.uniform(6)
            aimed = (numbers[:, 0] < self.foreground).nonzero()[0].tolist()
            found = _located(grid.measure, self._queries[0], aimed, numbers)
            if self.jitter != (0, 0, 0):
                shifts = rng.integers(2 * np.array(self.jitter) + 1, 3) - self.jitter
                found = {n: own + shifts[n] for n, own in found.items()}
            if self.mask:
                others = [n for n in range(rng.count) if n not in found]
                found |= _located(grid.measure, self._queries[-1], others, numbers)
            for sample, location in found.items():
                own_room = room[sample % len(room)]
                near = self._start_near(location, own_room, numbers[sample, 3:])
                start[sample] = np.maximum(np.minimum(near, own_room), 0)
        if min(room.ravel().tolist()) < 0:
            start = np.where(room < 0, -(-room // 2), start)
        return {"start": start}

    def _start_near(self, location: Floats, room: Ints, numbers: Floats) -> Any:
        if len(location) == 1:
            return location[0] - self._size[0] // 2
        flush = location[0], location[1] + 1 - self._size[0]  # with either end of the box
        low, high = np.minimum(*flush).clip(0), np.minimum(np.maximum(*flush), room)
        return low + np.floor(numbers * (high - low + 1))

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        start, room = params["start"], grid.shape - self._size
        outside = ((start < np.minimum(room, 0)) | (start > np.maximum(room, 0))).any(1)
        if outside.any():
            sample = int(outside.argmax())
            raise ArgumentError(
                f"the draw's start is {start[sample].tolist()} for sample {sample}, which puts a "
                f"crop of {self.size} outside its volume"
            )

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, params["start"]), self._size, grid.spacing)


class Pad(Bordered):
    """Adds `before` and `after` voxels, as many after as before unless given.

    Or pads to at least `size`, then to a `multiple`, evenly; an odd voxel goes after.
    """

    before: Size = setting(triple(whole(0)), default=0)
    after: Size | None = setting(optional(triple(whole(0))), default=None)
    size: Size = setting(read_size, default=1, kw_only=True)
    multiple: Size = setting(read_size, default=1, kw_only=True)

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        least = grid.shape + np.array(self.before) + np.array(self.after or self.before)
        shape = -(-np.maximum(least, self.size) // self.multiple) * self.multiple
        return Move(axis_map(None, -((shape - least) // 2) - self.before), shape, grid.spacing)

    def _lower(self) -> ResampleOp:
        return self._bordered_op(self._move)


class Stretching(Spatial, internal=True):
    """Keeps the faces of the volume where they are, and clamps at the edge, as `resize` does."""

    interpolation: str = setting(read_interpolation, default="linear", kw_only=True)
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
    """Rows of the values that `by_axis` has read, with the present ones for axes left out."""
    if not isinstance(wanted, Mapping):
        return np.multiply([wanted], factor)
    given = np.array([wanted.get(axis, 0) for axis in SPATIAL]) * factor
    return np.where(given, given, present)


class Resize(Stretching):
    """Resamples to `size`. A mapping such as `{"H": 64, "W": 64}` leaves the other axes alone.

    With `antialias`, images and maps are smoothed along the axes that shrink, as by `rpp3d.resize`.

    >>> rpp3d.Pipeline([Resize({"W": 2})])(np.array([[[0.0, 2, 4, 6]]])).tolist()
    [[[1.0, 5.0]]]
    """

    size: Size | Mapping[str, int] = setting(by_axis(whole(1)))

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return self._stretch(grid, _or_present(self.size, grid.shape))

    def _lower(self) -> ResampleOp:
        size: Any = self.size
        return self._stretching_op(self._move, fixes_size=len(size) == 3)


class Resample(Stretching):
    """Resamples to the size whose voxels are nearest to `spacing`, which is given in `unit`.

    A mapping such as `{"H": 1, "W": 1}` leaves the other axes alone. With `antialias`, images and
    maps are smoothed along the axes that shrink, as by `rpp3d.resize`.

    >>> rpp3d.Pipeline([Resample({"W": 500}, unit="um")])(rpp3d.Volume(np.ones((2, 2, 2)))).spacing
    (1.0, 1.0, 0.5)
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
