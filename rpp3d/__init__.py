"""3D augmentation at the speed of a memory copy, on AMD GPUs, NVIDIA GPUs and the CPU."""

from rpp3d.arrays.describe import describe
from rpp3d.errors import Error
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.roi import ROI
from rpp3d.ops.flip import flip
from rpp3d.ops.intensity import (
    clip,
    contrast,
    gamma,
    gaussian_noise,
    log,
    log1p,
    normalize,
    scale_shift,
)

__version__ = "0.1.0"
__all__ = [
    "ROI",
    "Descriptor",
    "Error",
    "clip",
    "contrast",
    "describe",
    "flip",
    "gamma",
    "gaussian_noise",
    "log",
    "log1p",
    "normalize",
    "scale_shift",
]
