"""The kernels that ordinary calls need, found by making those calls on ghost arrays."""

import numpy as np

from rpp3d.arrays.ghost import GhostPlace
from rpp3d.backends.kernel import Kernel
from rpp3d.geometry.roi import ROI
from rpp3d.ops.flip import flip

_MOVED = ("uint8", "float16", "float32", "float64")  # moving depends only on an element's size


def common_kernels(gpu: bool) -> list[Kernel]:
    place = GhostPlace(gpu)
    _flips(place)
    return list(dict.fromkeys(launch.kernel for launch in place.launches))


def _flips(place: GhostPlace) -> None:
    for dtype in _MOVED:
        for width in (32, 33):
            for count in (2, 64):  # with the jobs in the arguments, and in a table
                flip(place.array((count, 2, 8, 8, width), dtype), np.ones((count, 3), bool))
            for channels in (2, 3, 4):
                flip(place.array((2, 8, 8, width, channels), dtype), "W", layout="NDHWC")
        x, roi = place.array((2, 2, 8, 8, 33), dtype), ROI((0, 0, 1), [(4, 4, 4), (8, 8, 8)])
        flip(x, "W", roi=roi)
        flip(x, "W", roi=roi, out=place.array(x.shape, dtype))
    flip(place.array((1300, 1300, 1301), "uint8"), "W")
