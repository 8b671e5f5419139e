"""A window that slides over a volume."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints, integers
from rpp3d.memory import check_memory

Triple = tuple[int, int, int]


def triple(value: Any, argument: str, minimum: int) -> Triple:
    """One integer for all of D, H and W, or one for each."""
    array = integers(value, argument, minimum)
    if array.shape not in ((), (3,)):
        raise ArgumentError(
            f"{argument} is {array.tolist()}; expected one integer, or three for D, H and W"
        )
    depth, height, width = np.broadcast_to(array, 3).tolist()
    return depth, height, width


@dataclass(frozen=True, init=False)
class Window:
    """`size` taps that lie `dilation` apart, moved by `stride` over a volume with `padding`.

    Each is one integer, or three for D, H and W. `stride` defaults to `size`. With `ceil_mode`,
    a last window that overhangs the padded volume counts too, as in PyTorch.
    """

    size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple
    ceil_mode: bool

    def __init__(
        self,
        size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> None:
        if not isinstance(ceil_mode, bool | np.bool_):
            raise ArgumentTypeError(f"ceil_mode must be True or False, not {ceil_mode!r}")
        vars(self).update(
            size=triple(size, "size", 1),
            stride=triple(size if stride is None else stride, "stride", 1),
            padding=triple(padding, "padding", 0),
            dilation=triple(dilation, "dilation", 1),
            ceil_mode=bool(ceil_mode),
        )

    def output_shape(self, shape: Any) -> Triple:
        """How many windows fit along D, H and W: the shape after pooling or convolution."""
        extents = np.array([triple(shape, "shape", 1)])
        depth, height, width = count_windows(self, extents, "shape")[0].tolist()
        return depth, height, width

    def transposed_shape(self, shape: Any, output_padding: Any = 0) -> Triple:
        """The shape after a transposed convolution."""
        extents, extra = triple(shape, "shape", 1), triple(output_padding, "output_padding", 0)
        sizes = (np.array(extents) - 1) * self.stride - 2 * np.array(self.padding) + spans(self)
        depth, height, width = (sizes + extra).tolist()
        if min(depth, height, width) < 1:
            raise ArgumentError(
                f"shape {extents} transposes to {(depth, height, width)} under {self}; "
                "every axis needs a voxel, so use less padding"
            )
        return depth, height, width

    def starts(self, shape: Any) -> Ints:
        """(P,3) origins of windows that cover the volume, with W running fastest.

        They lie `stride` apart from `-padding` on, and the last is flush with the end of the
        padded volume. An axis shorter than the window has one origin.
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
    """The voxels from the first tap to the last, along each axis."""
    reach: Ints = (np.array(window.size, np.int64) - 1) * window.dilation + 1
    return reach


def count_windows(window: Window, extents: Ints, argument: str) -> Ints:
    """The output shape for each row of `extents`."""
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
