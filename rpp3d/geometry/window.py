"""A window that slides over a volume."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import ArrayLike, Ints, boolean, integers
from rpp3d.memory import check_memory

Triple = tuple[int, int, int]


def triple(value: Any, argument: str, minimum: int) -> Triple:
    """Reads one integer for all of D, H and W, or one for each."""
    array = integers(value, argument, minimum)
    if array.shape not in ((), (3,)):
        raise ArgumentError(
            f"{argument} is {array.tolist()}; expected one integer, or three for D, H and W"
        )
    depth, height, width = np.broadcast_to(array, 3).tolist()
    return depth, height, width


@dataclass(frozen=True, init=False)
class Window:
    """A window that slides over a volume, for pooling or for cutting patches.

    The first four arguments are one integer, or three for D, H and W, and read back as tuples.
    Along an axis, the window has a span of dilation · (size − 1) + 1 voxels.

    Args:
        size: The number of voxels that the window reads.
        stride: The distance from one window to the next; by default `size`.
        padding: The number of voxels that are added on each side of the volume.
        dilation: The distance between the voxels that the window reads.
        ceil_mode: Whether a last window that overhangs the padded volume counts, as in PyTorch.

    >>> window = rpp3d.Window(4, stride=2)
    >>> window.output_shape((4, 6, 9))
    (1, 2, 3)
    >>> window.starts((4, 4, 9)).tolist()
    [[0, 0, 0], [0, 0, 2], [0, 0, 4], [0, 0, 5]]
    """

    size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple
    ceil_mode: bool

    def __init__(
        self,
        size: ArrayLike,
        stride: ArrayLike | None = None,
        padding: ArrayLike = 0,
        dilation: ArrayLike = 1,
        ceil_mode: bool = False,
    ) -> None:
        vars(self).update(
            size=triple(size, "size", 1),
            stride=triple(size if stride is None else stride, "stride", 1),
            padding=triple(padding, "padding", 0),
            dilation=triple(dilation, "dilation", 1),
            ceil_mode=boolean(ceil_mode, "ceil_mode"),
        )

    def output_shape(self, shape: ArrayLike) -> Triple:
        """Counts the windows along D, H and W, which is the size after pooling or convolution.

        An axis of n voxels gives ⌊(n + 2 · padding − span) / stride⌋ + 1, as in PyTorch.
        `ceil_mode` rounds up, unless the last window would start after the volume. A count below 1
        is an error.

        Args:
            shape: The size of the volume, as one integer or three.
        """
        extents = np.array([triple(shape, "shape", 1)])
        depth, height, width = count_windows(self, extents, "shape")[0].tolist()
        return depth, height, width

    def transposed_shape(self, shape: ArrayLike, output_padding: ArrayLike = 0) -> Triple:
        """Gives the size after a transposed convolution.

        An axis of n voxels gives (n − 1) · stride − 2 · padding + span + output_padding. A size
        below 1 is an error.

        Args:
            shape: The size of the volume, as one integer or three.
            output_padding: The number of voxels to add at the end, as one integer or three.
        """
        extents, extra = triple(shape, "shape", 1), triple(output_padding, "output_padding", 0)
        sizes = (np.array(extents) - 1) * self.stride - 2 * np.array(self.padding) + spans(self)
        depth, height, width = (sizes + extra).tolist()
        if min(depth, height, width) < 1:
            raise ArgumentError(
                f"shape {extents} transposes to {(depth, height, width)} under {self}; "
                "every axis needs a voxel, so use less padding"
            )
        return depth, height, width

    def starts(self, shape: ArrayLike) -> Ints:
        """Gives the (P, 3) origins of windows that cover a volume, with W running fastest.

        They lie `stride` apart from `-padding` on, and the last is flush with the end of the
        padded volume. An axis that is shorter than the window has one origin. A stride that would
        leave voxels between two windows is an error.

        Args:
            shape: The size of the volume, as one integer or three.
        """
        extents, runs = triple(shape, "shape", 1), []
        for k, span in enumerate(spans(self).tolist()):
            first = -self.padding[k]
            last = max(extents[k] - first - span, first)
            runs.append(range(first, last, self.stride[k]))
            if min(self.stride[k], last - first) > span:
                raise ArgumentError(
                    f"stride is {self.stride[k]} along {SPATIAL[k]}, so windows of {span} voxels "
                    f"cannot cover the volume; use a stride of at most {span}"
                )
        count = math.prod(len(run) + 1 for run in runs)
        check_memory(24 * count, f"the {count} origins of {self} in {extents}")
        axes = [np.append(np.arange(run.start, run.stop, run.step), run.stop) for run in runs]
        return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, 3)


def spans(window: Window) -> Ints:
    """Counts the voxels from the first that a window reads to the last, along each axis."""
    reach: Ints = (np.array(window.size, np.int64) - 1) * window.dilation + 1
    return reach


def count_windows(window: Window, extents: Ints, argument: str) -> Ints:
    """Gives the output shape for each row of `extents`."""
    stride, padding = np.array(window.stride), np.array(window.padding)
    room = extents + 2 * padding - spans(window)
    counts: Ints = (room + (stride - 1) * window.ceil_mode) // stride + 1
    if window.ceil_mode:
        counts -= (counts - 1) * stride >= extents + padding  # it would start in the padding
    unfit = (counts < 1) | (extents < 1)
    if unfit.any():
        row, axis = np.argwhere(unfit)[0]
        raise ArgumentError(
            f"{argument}{f'[{row}]' * (len(extents) > 1)} has {extents[row, axis]} voxels along "
            f"{SPATIAL[axis]}, too few for {window}; use a smaller window or pad the volume"
        )
    return counts
