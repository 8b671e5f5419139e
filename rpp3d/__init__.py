"""3D augmentation at the speed of a memory copy, on AMD GPUs, NVIDIA GPUs and the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from rpp3d.arrays.describe import describe
from rpp3d.arrays.volume import Volume
from rpp3d.errors import Error
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.roi import ROI
from rpp3d.geometry.window import Window
from rpp3d.ops.concat import concat
from rpp3d.ops.crop import crop, pad, pad_to
from rpp3d.ops.filters import gaussian_blur, low_resolution, median_filter, sharpen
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
from rpp3d.ops.layout import convert_layout
from rpp3d.ops.mirror_average import mirror_average
from rpp3d.ops.patches import Stitcher, extract_patches
from rpp3d.ops.percentile import percentile
from rpp3d.ops.permute import permute, rot90
from rpp3d.ops.pool import avg_pool, max_pool
from rpp3d.ops.resample import resample_like, resize, warp, warp_affine
from rpp3d.ops.select import select

if TYPE_CHECKING:
    from rpp3d import data, io, presets, rpp, transforms
    from rpp3d.pipeline.draw import Draw
    from rpp3d.pipeline.pipeline import Pipeline
    from rpp3d.prediction.predict import predict

__version__ = "0.1.0"
__all__ = [
    "ROI",
    "Descriptor",
    "Draw",
    "Error",
    "Pipeline",
    "Stitcher",
    "Volume",
    "Window",
    "avg_pool",
    "clip",
    "concat",
    "contrast",
    "convert_layout",
    "crop",
    "data",
    "describe",
    "extract_patches",
    "flip",
    "gamma",
    "gaussian_blur",
    "gaussian_noise",
    "io",
    "log",
    "log1p",
    "low_resolution",
    "max_pool",
    "median_filter",
    "mirror_average",
    "normalize",
    "pad",
    "pad_to",
    "percentile",
    "permute",
    "predict",
    "presets",
    "resample_like",
    "resize",
    "rot90",
    "rpp",
    "scale_shift",
    "select",
    "sharpen",
    "transforms",
    "warp",
    "warp_affine",
]


if not TYPE_CHECKING:  # to which any name would then seem to exist

    def __getattr__(name: str) -> Any:
        """The larger parts are imported on first use, which keeps a single op's start-up short."""
        if name in ("Draw", "Pipeline"):
            return getattr(importlib.import_module(f"rpp3d.pipeline.{name.lower()}"), name)
        if name == "predict":
            return importlib.import_module("rpp3d.prediction.predict").predict
        if name in __all__:
            return importlib.import_module(f"rpp3d.{name}")
        raise AttributeError(f"module 'rpp3d' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
