"""A volume of which only the header has been read, and from which boxes can be read."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.blocks import Box
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.io.changes import stamp
from rpp3d.io.formats import PathLike, describe, local_path, naming
from rpp3d.io.stored import Access, Array, Index, Stored
from rpp3d.memory import check_memory
from rpp3d.transforms.types import Integers

IndexPart = int | np.integer[Any] | slice | EllipsisType

WHOLE: Box = (slice(None),) * 3

_LABEL_TOLERANCE = 1e-3


class Source:
    """Gives (C, D, H, W) voxels when it is sliced, and has their `shape`, `dtype` and `affine`.

    It holds no open file, so it may be shared by threads, inherited by a fork and pickled.
    """

    def __init__(
        self,
        name: str,
        stored: Stored,
        label: bool = False,
        time: int | None = None,
        channels: tuple[int, ...] | None = None,
    ) -> None:
        self.name, self.label, self.stored, self._time = name, label, stored, time
        axes = stored.axes
        if len(axes) != len(stored.shape) or max(map(axes.count, "DHW")) > 1:
            raise ValueError(f"the axes that it names do not fit its shape {stored.shape}")
        self._everything = [slice(0, int(n)) for n in stored.shape]
        if time is not None:
            self._everything[_time_axis(stored, time)] = slice(time, time + 1)
        self._order = sorted(range(len(axes)), key=lambda k: "DHW".find(axes[k]))
        self._outer = {k: _length(self._everything[k]) for k, a in enumerate(axes) if a in "TC"}
        sizes = dict(zip(axes, map(int, stored.shape), strict=True))
        self.shape = (math.prod(self._outer.values()), *(sizes.get(axis, 1) for axis in "DHW"))
        if min(stored.shape) < 1 or max(self.shape) > MAX_EXTENT:
            raise ValueError(f"it has shape {stored.shape}; expected axes of 1 to {MAX_EXTENT}")
        self._channels = channels
        if channels is not None:
            if max(channels) >= self.shape[0]:
                raise BoundsError(f"channels has {max(channels)}, and it has {self.shape[0]}")
            self.shape = (len(channels), *self.shape[1:])
        native = as_dtype(stored.dtype.newbyteorder("="), "its dtype").numpy()
        self._is_scaled = (stored.slope, stored.intercept) != (1, 0)
        self._is_rounded = label and (self._is_scaled or native.kind == "f")
        self.dtype: np.dtype[Any] = np.dtype(np.float32) if self._is_scaled else native
        if self._is_rounded:
            self.dtype = _label_dtype(stored)
        self.affine = Volume(np.empty((1, 1, 1)), stored.affine).affine
        self.has_affine = stored.affine is not None
        self._stamps = {os.fspath(file): stamp(file) for file in stored.files}

    def __repr__(self) -> str:
        return f"<{self.name}: shape={self.shape}, dtype={self.dtype}>"

    def __getitem__(self, index: IndexPart | tuple[IndexPart, ...]) -> Array:
        """Takes integers, slices and an ellipsis, as a NumPy array does."""
        parts: list[Any] = list(index) if type(index) is tuple else [index]
        if not all(part is ... or isinstance(part, slice | int | np.integer) for part in parts):
            raise ArgumentTypeError(f"the index is {index!r}; expected integers and slices")
        gap = parts.index(...) if ... in parts else len(parts)
        parts[gap : gap + 1] = [slice(None)] * (4 - len(parts) + (... in parts))
        try:
            picked = [range(n)[part] for n, part in zip(self.shape, parts, strict=True)]
        except (IndexError, TypeError, ValueError):
            raise BoundsError(f"the index {index!r} does not fit the shape {self.shape}") from None
        box, within = zip(*map(_covering, picked[1:]), strict=True)
        return np.asarray(self.read_box(box)[parts[0], *within])

    def as_label(self) -> Source:
        """The same volume, with exact integers."""
        if self.label:
            return self
        return Source(self.name, self.stored, True, self._time, self._channels)

    def mapped(self) -> Array | None:
        """The whole volume as a view of its file, if the file holds it as it is read."""
        is_converted = self._is_scaled or self._is_rounded or self._channels is not None
        is_flat = sum(size > 1 for size in self._outer.values()) <= 1
        if self.stored.access is not Access.MAPPED or is_converted or not is_flat:
            return None
        return self._fetch(self._index(WHOLE))

    def read_box(self, box: Box, out: Array | None = None) -> Array:
        """The (C, d, h, w) voxels of a box inside the volume, in `out` or a new C-ordered array."""
        with naming("read", self.name):
            index = self._index(box)
            shape = (self.shape[0], *map(_length, map(_span, box, self.shape[1:])))
            if out is not None and (out.shape, out.dtype) != (shape, self.dtype):
                raise ArgumentError(
                    f"out is {out.dtype} of shape {out.shape}; expected {self.dtype} of {shape}"
                )
            is_whole = self.stored.access is Access.WHOLE
            decoded = math.prod(self.stored.shape if is_whole else shape) * self.dtype.itemsize
            check_memory(decoded, "the voxels that its header promises")
            if 0 in shape:
                return np.empty(shape, self.dtype) if out is None else out
            values = self._fetch(index) if self._channels is None else self._fetch_channels(index)
            if out is None:
                out = np.empty(shape, self.dtype)
            if self._is_scaled or self._is_rounded:
                self._convert(values, out)
            else:
                np.copyto(out, values)
            return out

    def _index(self, box: Box) -> Index:
        spans = dict(zip("DHW", map(_span, box, self.shape[1:]), strict=True))
        return tuple(map(spans.get, self.stored.axes, self._everything))

    def _fetch(self, index: Index) -> Array:
        sizes = dict(zip(self.stored.axes, map(_length, index), strict=True))
        values = self.stored.fetch(index).transpose(self._order)
        return values.reshape(-1, *(sizes.get(axis, 1) for axis in "DHW"))

    def _fetch_channels(self, index: Index) -> Array:
        channels = list(self._channels or ())
        if self.stored.access is Access.WHOLE:
            return self._fetch(index)[channels]
        planes = []
        for channel in channels:
            own, places = list(index), np.unravel_index(channel, tuple(self._outer.values()))
            for axis, place in zip(self._outer, map(int, places), strict=True):
                own[axis] = slice(own[axis].start + place, own[axis].start + place + 1)
            planes.append(self._fetch(tuple(own)))
        return np.concatenate(planes)

    def _convert(self, values: Array, out: Array) -> None:
        """Works in float64, on few planes at a time so that they stay in the cache."""
        stored, planes = self.stored, max(1, 2**16 // math.prod(out.shape[2:]))
        for channel, d in itertools.product(range(len(out)), range(0, out.shape[1], planes)):
            part = channel, slice(d, d + planes)
            with np.errstate(all="ignore"):
                exact = values[part].astype(np.float64) * stored.slope + stored.intercept
                out[part] = np.rint(exact) if self._is_rounded else exact
            if self._is_rounded:
                # Scaling into integers moves a label by up to half a step.
                step = 0 if stored.dtype.kind == "f" else min(abs(stored.slope), 0.9)
                is_near = abs(exact - out[part]) <= step / 2 + _LABEL_TOLERANCE
                if not is_near.all():
                    raise ValueError(
                        f"a label map holds integers that fit {self.dtype}, and this holds "
                        f"{exact[~is_near][0]:g}; if it is an image, do not read it as a label"
                    )

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The D, H and W of what is decoded as one."""
        sizes = dict(zip(self.stored.axes, self.stored.chunks or (), strict=False))
        return tuple(sizes.get(axis, 1) for axis in "DHW") if sizes else None

    def written(self) -> Ints | None:
        """Gives (K, 2, 3) starts and ends, outside of which all voxels are alike, if known."""
        with naming("read", self.name):
            boxes = self.stored.written and self.stored.written()
        if boxes is None:
            return None
        columns = [self.stored.axes.find(axis) for axis in "DHW"]
        return np.where(np.array(columns) < 0, [[0], [1]], boxes[:, :, columns])

    def check_unchanged(self, box: Box | None = None) -> None:
        """Raises if its files have changed since it was opened, or a box's chunks since read."""
        pieces = self.stored.pieces
        if any(stamp(file) != known for file, known in self._stamps.items()) or (
            pieces and box and pieces.have_changed(self._index(box))
        ):
            raise ArgumentError(
                f"{self.name} has changed since its header was read; make a new loader"
            )

    @functools.cached_property
    def identity(self) -> str:
        """A text that is the same only for the same reading of the same, unchanged files."""
        files = (repr((os.path.realpath(f), *(known or ()))) for f, known in self._stamps.items())
        choices = {"time": self._time, "channels": self._channels}
        chosen = (f"{name}={value}" for name, value in choices.items() if value is not None)
        return "".join([*files, self.stored.variant, *chosen])

    @functools.cached_property
    def lasting_identity(self) -> str:
        """The same, also by the files of all its chunks or slices, which takes a look at each."""
        with naming("read", self.name):
            return self.identity + (self.stored.pieces.digest() if self.stored.pieces else "")


def open_source(
    path: PathLike,
    *,
    label: bool = False,
    level: int = 0,
    time: int | None = None,
    channels: int | Integers | None = None,
    affine: ArrayLike | None = None,
) -> Source:
    """Reads only the header of a file, and gives an object that reads voxels when it is sliced.

    The result has `shape` (C, D, H, W), `dtype` and `affine`, and takes integers and slices as a
    NumPy array does. It holds no open file, so it can be pickled, shared by threads and inherited
    by a fork. Put it in a loader's case to train on one level, time point or choice of channels.

    Args:
        path, label, level, time, channels: As for `read`.
        affine: A (4, 4) matrix as a Volume has it, which takes the place of the file's geometry.

    >>> rpp3d.io.write("ramp.npy", rpp3d.Volume(np.arange(16).reshape(2, 2, 2, 2)))
    >>> second = rpp3d.io.open("ramp.npy", channels=1)
    >>> second.shape, second[0, 1, :, 0].tolist()
    ((1, 2, 2, 2), [12, 14])
    """
    named, level = local_path(path), integer(level, "level", 0)
    time = None if time is None else integer(time, "time", 0)
    chosen = None if channels is None else _read_channels(channels)
    given = None if affine is None else Volume(np.empty((1, 1, 1)), affine).affine
    with naming("read", named):
        holder, stored = describe(named.absolute(), level)
        files: dict[Path, None] = dict.fromkeys([holder] * holder.is_file() + [*stored.files])
        stored = stored._replace(files=tuple(files))
        if given is not None:
            stored = stored._replace(affine=given, variant=f"{stored.variant}{given.tolist()}")
        return Source(str(named), stored, bool(label), time, chosen)


def _read_channels(channels: Any) -> tuple[int, ...]:
    listed = channels if isinstance(channels, Sequence) or np.ndim(channels) else [channels]
    if not len(listed):
        raise ArgumentError("channels is empty; expected the number of a channel, or several")
    return tuple(integer(channel, "channels", 0) for channel in listed)


def _time_axis(stored: Stored, time: int) -> int:
    if (axis := stored.axes.find("T")) < 0:
        raise ArgumentError(f"time is {time}, and it has no axis of time; try channels=")
    if time >= stored.shape[axis]:
        raise BoundsError(f"time is {time}, and it has {stored.shape[axis]} time points")
    return axis


def _length(part: slice) -> int:
    return int(part.stop - part.start)


def _covering(picked: int | range) -> tuple[slice, int | slice]:
    """The span around some indices, and where they lie within it."""
    if isinstance(picked, int):
        return slice(picked, picked + 1), 0
    low, high = sorted((picked[0], picked[-1])) if picked else (0, -1)
    return slice(low, high + 1), slice(None, None, picked.step)


def _span(part: slice, size: int) -> slice:
    start, stop = part.start or 0, size if part.stop is None else part.stop
    if part.step not in (None, 1) or not 0 <= start <= stop <= size:
        raise BoundsError(f"the box has {part}; expected steps of 1 within 0 to {size}")
    return slice(int(start), int(stop))


def _label_dtype(stored: Stored) -> np.dtype[Any]:
    """The smallest that holds whatever the header allows."""
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        ends = [round(end * stored.slope + stored.intercept) for end in (limits.min, limits.max)]
        for name in ("uint8", "int16"):
            if np.iinfo(name).min <= min(ends) and max(ends) <= np.iinfo(name).max:
                return np.dtype(name)
    return np.dtype(np.int32)
