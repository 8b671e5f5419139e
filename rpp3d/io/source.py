"""A file of which only the header has been read, and from which boxes can be read."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.io.formats import (
    PathLike,
    format_of,
    local_path,
    naming,
)
from rpp3d.io.stored import Array, Stored
from rpp3d.memory import check_memory

Box = tuple[slice, slice, slice]
WHOLE: Box = (slice(None),) * 3

_LABEL_TOLERANCE = 1e-3


class Source:
    """Holds no open file, so it may be shared by threads, inherited by a fork and pickled."""

    def __init__(self, path: Path, label: bool) -> None:
        self.path, self.label = path, label
        module = format_of(path)
        with naming("read", path):
            if not (path.is_file() or path.is_dir()):
                raise ValueError("it is not a regular file" if path.exists() else "no such file")
            stored: Stored = module.describe(path.absolute())
            axes = stored.axes
            if len(axes) != len(stored.shape) or max(map(axes.count, "DHW")) > 1:
                raise ValueError(f"the axes that it names do not fit its shape {stored.shape}")
            self._stored = stored
            self._order = sorted(range(len(axes)), key=lambda k: "CDHW".index(axes[k]))
            self.shape = tuple(
                math.prod(int(n) for n, at in zip(stored.shape, axes, strict=True) if at == axis)
                for axis in "CDHW"
            )
            if min(stored.shape) < 1 or max(self.shape) > MAX_EXTENT:
                raise ValueError(f"it has shape {stored.shape}; expected axes of 1 to {MAX_EXTENT}")
            native = as_dtype(stored.dtype.newbyteorder("="), "its dtype").numpy()
            self._is_scaled = (stored.slope, stored.intercept) != (1, 0)
            self._is_rounded = label and (self._is_scaled or native.kind == "f")
            self.dtype: np.dtype[Any] = np.dtype(np.float32) if self._is_scaled else native
            if self._is_rounded:
                self.dtype = _label_dtype(stored)
            self.affine = Volume(np.empty((1, 1, 1)), stored.affine).affine
        self.has_affine = stored.affine is not None
        self.is_seekable = stored.is_seekable

    def mapped(self) -> Array | None:
        """The whole volume as a view of its file, if the file holds it as it is read."""
        stored = self._stored
        if not stored.is_mapped or self._is_scaled or self._is_rounded or len(stored.axes) > 4:
            return None
        return stored.fetch(()).transpose(self._order).reshape(self.shape)

    def read_box(self, box: Box, out: Array | None = None) -> Array:
        """The (C, d, h, w) voxels of a box inside the volume, in `out` or a new C-ordered array."""
        with naming("read", self.path):
            spans = dict(zip("DHW", map(_span, box, self.shape[1:]), strict=True))
            shape = (self.shape[0], *(span.stop - span.start for span in spans.values()))
            if out is not None and (out.shape, out.dtype) != (shape, self.dtype):
                raise ArgumentError(
                    f"out is {out.dtype} of shape {out.shape}; expected {self.dtype} of {shape}"
                )
            decoded = math.prod(shape if self.is_seekable else self.shape) * self.dtype.itemsize
            check_memory(decoded, "the voxels that its header promises")
            if 0 in shape:
                return np.empty(shape, self.dtype) if out is None else out
            values = self._stored.fetch(tuple(spans.get(a, slice(None)) for a in self._stored.axes))
            values = values.transpose(self._order).reshape(shape)
            if out is None:
                out = np.empty(shape, self.dtype)
            if self._is_scaled or self._is_rounded:
                self._convert(values, out)
            else:
                np.copyto(out, values)
            return out

    def _convert(self, values: Array, out: Array) -> None:
        """Works in float64, on few planes at a time so that they stay in the cache."""
        stored, planes = self._stored, max(1, 2**16 // math.prod(out.shape[2:]))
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


def open_source(path: PathLike, *, label: bool = False) -> Source:
    return Source(local_path(path), bool(label))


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
