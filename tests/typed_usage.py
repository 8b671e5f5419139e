"""What a type checker knows of the public functions. mypy checks this file, and nothing runs it.

Each `type: ignore` marks a call that must be refused, since mypy reports one that is not needed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

import rpp3d
from rpp3d import Descriptor, Volume, rpp
from rpp3d.io.source import Source


class OtherArray:
    """An array of a library that rpp3d knows only through DLPack, as it does JAX."""

    shape: tuple[int, ...]
    dtype: object

    def __dlpack__(self, *, stream: object = None) -> object: ...

    def __array_namespace__(self) -> object: ...


class Dataset:
    """An array on disk, which kernels cannot reach."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: object) -> object: ...

    def __setitem__(self, index: object, value: object) -> None: ...


def an_array_gives_one_of_its_kind(tensor: torch.Tensor, other: OtherArray, volume: Volume) -> None:
    assert_type(rpp3d.flip(tensor, "W"), torch.Tensor)
    assert_type(rpp3d.flip(tensor, (2, 4)), torch.Tensor)
    assert_type(rpp3d.flip(other, [[0, 0, 1], [1, 0, 0]]), OtherArray)
    assert_type(rpp3d.flip(volume, "LR"), Volume)
    assert_type(rpp3d.normalize(x=tensor, mean=tensor, dtype=torch.float16), torch.Tensor)
    assert_type(rpp3d.crop(tensor, 0, (8, 8, 8), fill=np.int16(-1)), torch.Tensor)
    assert_type(rpp3d.pad(tensor, (0, 0, np.int64(2)), range(3)), torch.Tensor)
    assert_type(rpp3d.resize(volume, 8, dtype=np.float32), Volume)
    assert_type(rpp3d.select(tensor, "D", 0), torch.Tensor)
    assert_type(rpp3d.concat([tensor, tensor], "C"), torch.Tensor)
    assert_type(rpp3d.concat([volume, volume], 0), Volume)
    assert_type(rpp3d.percentile([tensor, tensor], 50), torch.Tensor)
    assert_type(rpp3d.extract_patches(other, [(0, 0, 0)], 8), OtherArray)
    assert_type(rpp3d.Stitcher[torch.Tensor](64, 8).result(), torch.Tensor)


def numpy_gives_numpy_of_any_dtype(scan: NDArray[np.int16]) -> list[NDArray[np.float32]]:
    rpp3d.normalize(scan).no_such_method()  # type: ignore[attr-defined]
    return [rpp3d.normalize(scan), rpp3d.percentile(scan, 50), *rpp3d.normalize([scan])]


def a_list_gives_a_list(tensor: torch.Tensor, volume: Volume) -> None:
    assert_type(rpp3d.flip([tensor, tensor], "W"), list[torch.Tensor])
    assert_type(rpp3d.flip((tensor, tensor), "W"), list[torch.Tensor])
    assert_type(rpp3d.gaussian_blur([volume], 1.5), list[Volume])
    assert_type(rpp3d.crop([volume], 0, 8), list[Volume])
    assert_type(rpp3d.crop([tensor], 0, 8), torch.Tensor | list[torch.Tensor])


def a_model_decides_the_result(
    model: Callable[[Any], torch.Tensor], scan: NDArray[np.int16], volume: Volume, disk: Dataset
) -> None:
    assert_type(rpp3d.mirror_average(model, scan), torch.Tensor)
    assert_type(rpp3d.mirror_average(model, volume, "LR"), Volume)
    assert_type(rpp3d.predict(model, scan, 8, overlap=0.25), torch.Tensor)
    assert_type(rpp3d.predict(model, Path("scan.nii.gz"), 8, argmax=True), Volume)
    assert_type(rpp3d.predict(model, disk, 8), torch.Tensor | Volume)
    assert_type(rpp3d.predict(model, disk, 8, out=disk), Dataset)
    assert_type(rpp3d.predict(model, volume, 8, out="classes.zarr"), Source)


def rpp_returns_dst(tensor: torch.Tensor, desc: Descriptor) -> None:
    roi = (0, 0, 0, 8, 8, 8)
    assert_type(rpp.add_scalar(tensor, desc, tensor, desc, [1, 2], roi, "XYZWHD"), torch.Tensor)
    added = rpp.tensor_add_tensor(tensor, tensor, desc, desc, tensor, desc, True, roi, roi)
    assert_type(added, torch.Tensor)


def mistakes_are_refused(tensor: torch.Tensor, volume: Volume, disk: Dataset) -> None:
    rpp3d.flip(disk, "W")  # type: ignore[call-overload]
    rpp3d.flip("scan.nii.gz", "W")  # type: ignore[arg-type]
    rpp3d.flip(tensor, "W", layout="NCHW")  # type: ignore[call-overload]
    rpp3d.pad(tensor, 1, 1, border="mirror")  # type: ignore[call-overload]
    rpp3d.select(volume, "D", 0)  # type: ignore[call-overload]
