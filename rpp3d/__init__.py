"""3D augmentation with HIP kernels, for AMD GPUs, NVIDIA GPUs and the CPU.

The functions of this module draw no random parameters. For random augmentation, put the steps of
`rpp3d.transforms` in a `Pipeline`, or take one from `rpp3d.presets`.

>>> x = np.arange(6, dtype=np.float32).reshape(2, 1, 1, 1, 3)  # N, C, D, H, W
>>> rpp3d.flip(x, "W").reshape(2, 3).tolist()
[[2.0, 1.0, 0.0], [5.0, 4.0, 3.0]]

The functions share the arguments below.

`x` is an array of NumPy, PyTorch, CuPy or JAX, a `Volume`, or a list of either. The work runs on
the array's device, and the result has its framework, device, dtype and number of axes. `x` is not
changed, unless it is also `out`.

`layout` gives the order of the axes. The samples of a list may differ in size, but must have one
framework, device, dtype and number of axes.

| `x`               | "NCDHW", the default | "NDHWC"       |
|-------------------|----------------------|---------------|
| a batch           | N, C, D, H, W        | N, D, H, W, C |
| a sample          | C, D, H, W           | D, H, W, C    |
| a bare volume     | D, H, W              | D, H, W       |

`out` is an array to write the result into, or a list of them if the result is a list. It must have
the result's framework, device, dtype and shape, and may have any strides that give each element
its own address. It may overlap `x`, which is then copied first where that is needed.

`dtype` gives the result another dtype than that of `x`. It is a dtype of NumPy or PyTorch, or the
name of one. Results are rounded to the nearest value, with ties to even. Integer results also
saturate, and NaN gives 0.

`border` says what lies outside the volume, at any distance, and takes the names of `numpy.pad`.
`fill` is the value of a "constant" border.

| `border`    | 1 2 3 with two more on each side | `mode` in scipy.ndimage |
|-------------|----------------------------------|-------------------------|
| "constant"  | f f 1 2 3 f f, where f is `fill` | "grid-constant"         |
| "edge"      | 1 1 1 2 3 3 3                    | "nearest"               |
| "reflect"   | 3 2 1 2 3 2 1                    | "mirror"                |
| "symmetric" | 2 1 1 2 3 3 2                    | "reflect"               |
| "wrap"      | 2 3 1 2 3 1 2                    | "grid-wrap"             |

Other parameters are values on the host: numbers, lists, NumPy arrays or CPU tensors. Most can
differ from sample to sample, and three values are always in the order D, H, W. Each function says
of what kind its parameters are:

| kind                   | forms                                                            |
|------------------------|------------------------------------------------------------------|
| per-axis parameter     | a scalar, (3,), or (N, 3) with a row for each sample             |
| filter parameter       | those, or (N, C, 3) by sample and channel                        |
| intensity parameter    | a scalar, (N, 1) by sample, (1, C) by channel, or (N, C) by both |

An intensity parameter of a single sample may also be (C,). A batch or a list refuses that form,
since it could mean samples or channels. Intensity parameters must be finite.
"""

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
