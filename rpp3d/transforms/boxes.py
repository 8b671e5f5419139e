"""Steps that crop and pad."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.kernels.labels.classes import MAX_GROUPS, ClassGroup
from rpp3d.program.domains import FINITE, NOT_NEGATIVE, PROBABILITY
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map, centre_cut
from rpp3d.program.measure import Query
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.distributions import check_weights
from rpp3d.transforms.fields import (
    each,
    one_of,
    optional,
    read_size,
    region,
    text,
    triple,
    whole,
)
from rpp3d.transforms.queries import Classes, Foreground, Masked
from rpp3d.transforms.resizing import Resample as Resample  # released pickles look for it here
from rpp3d.transforms.resizing import Resize as Resize
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Bordered
from rpp3d.transforms.types import Integers, NumberList, Region, Size


class _Crop(Bordered, abc.ABC, internal=True):
    """A step that cuts a box of a fixed size."""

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
    """Cuts a box from the middle of a sample.

    Along an axis of n voxels, the box starts at n // 2 − size // 2. An axis that is shorter than
    the box is padded as by `Pad`, even where an earlier crop has cut voxels away.

    Args:
        size: The size of the box.
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[1, 2, 3, 4, 5]]], np.float32)
    >>> rpp3d.Pipeline([T.CenterCrop((1, 1, 3))])(x).tolist()
    [[[2.0, 3.0, 4.0]]]
    """

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, centre_cut(grid.shape, self._size)), self._size, grid.spacing)


def _read_class(value: Any, argument: str) -> Any:
    return (one_of(["foreground"]) if isinstance(value, str) else region)(value, argument)


def _group(given: Any, needs_mask: bool) -> ClassGroup:
    is_all = given == "foreground"
    return ClassGroup(() if is_all else given, positive=is_all, needs_mask=needs_mask)


def _located(measure: Any, query: Query, samples: list[int], numbers: Floats) -> dict[int, Floats]:
    """Gives the answer to a query for each of these samples that has one."""
    answers = measure(query, samples, numbers.take(samples, 0)[:, 1:3]) if samples else ()
    return {n: answer for n, answer in zip(samples, answers, strict=True) if answer is not None}


class RandomCrop(_Crop):
    """Cuts a box at a random place, or aims it at the foreground.

    An aimed crop picks a class, picks one of its voxels, and is centred there as far as it fits in
    the volume. By default each label above 0 that is present is equally likely. A class offers at
    most 10,000 voxels, which are evenly spread. A sample that has none of the classes gets a crop
    that is not aimed.

    If all channels of a label hold only 0 and 1, as those of a bool label do, channel c counts as
    class c + 1, and the background is what lies in no channel. Of any other label with several
    channels, only channel 0 is searched, and `classes` refuses such a label.

    An axis that is shorter than the box is padded as by `Pad`, even where an earlier crop has cut
    voxels away.

    Args:
        size: The size of the box.
        foreground: The probability that a crop is aimed.
        classes: The classes to aim at. Each is a label, a list of labels, 0 for the background, or
            "foreground" for all labels above 0.
        weights: How likely each of `classes` is. The weight of an absent class goes to the others.
        components: If given, the crop aims at one of that many largest connected components of the
            class. It then lies around the component's box, or within the box if that is larger.
        key: The label to aim at, by default "label" or else the first label by name. It may also
            name points or boxes, of which a random row is taken. A box is treated as a component's
            is.
        mask, mask_above: The key of a volume, and a threshold. Every crop, aimed or not, is then
            centred on a voxel at which some channel of that volume is above the threshold.
        jitter: The most voxels by which an aimed centre then moves along each axis. It may leave
            its class or the mask.
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.

    >>> label = np.array([[[0, 3, 0, 0, 0, 2, 0, 0]]], np.uint8)
    >>> crop = T.RandomCrop((1, 1, 3), foreground=1, classes=[2])
    >>> rpp3d.Pipeline([crop])({"label": label})["label"].tolist()
    [[[0, 2, 0]]]
    """

    foreground: float = setting(PROBABILITY, default=0)
    components: int | None = setting(optional(whole(1)), default=None, kw_only=True)
    classes: Sequence[Region | Literal["foreground"]] | Integers | None = setting(
        optional(each(_read_class, MAX_GROUPS)), default=None, kw_only=True
    )
    weights: NumberList | None = setting(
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
        """Lists the query of the aimed crops if there are any, and then that of the mask."""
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
        """Gives the start of a crop that is centred on a voxel, or lies around or within a box."""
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
    """Adds voxels around a sample.

    It first adds `before` and `after`. It then pads both sides evenly to reach `size`, and then a
    `multiple`. An odd voxel goes after.

    Args:
        before, after: The numbers of voxels to add at the start and at the end of each axis. By
            default `after` equals `before`.
        size: The least size of the result.
        multiple: A number that must divide the result's size, such as a network's total stride.
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[1, 2, 3, 4, 5]]], np.float32)
    >>> rpp3d.Pipeline([T.Pad(multiple=(1, 1, 4))])(x).tolist()
    [[[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 0.0, 0.0]]]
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
