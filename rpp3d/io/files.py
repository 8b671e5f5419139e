"""Whole volumes from and to files."""

import numpy as np

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.axis_codes import read_axis_codes, reorientation
from rpp3d.io.formats import PathLike, format_of, local_path, naming
from rpp3d.io.source import WHOLE, open_source
from rpp3d.io.stored import Array


def read(path: PathLike, *, label: bool = False, orient: str | None = None) -> Volume:
    """A local file as a Volume with a new NumPy array (C, D, H, W) in the host's byte order.

    Scaled values become float32. With `label`, the values are exact integers, and the Volume
    `is_label`. `orient="RAS"` swaps and reverses axes so that W runs to the right, H to the front
    and D to the head, and the anatomy stays where it is. Any other order of R or L, A or P, and S
    or I says likewise where W, H and D point.
    """
    codes = None if orient is None else read_axis_codes(orient, "orient")
    source = open_source(path, label=label)
    volume = Volume(source.read_box(WHOLE), source.affine, is_label=source.label)
    return volume if codes is None else _reoriented(volume, codes)


def _reoriented(volume: Volume, codes: str) -> Volume:
    order, reverses = reorientation(volume.affine, codes)
    data = volume.data.transpose(0, *(1 + axis for axis in order))
    affine = volume.affine[:, [*order, 3]]
    for axis in range(3):
        if reverses[axis]:
            data = np.flip(data, 1 + axis)
            affine[:, 3] += affine[:, axis] * (data.shape[1 + axis] - 1)
            affine[:, axis] *= -1
    return Volume(
        data if data.flags.c_contiguous and min(data.strides) > 0 else data.copy(),
        affine,
        is_label=volume.is_label,
    )


def write(path: PathLike, volume: Volume) -> None:
    """Stores a Volume, whole or not at all, in the format that the suffix names.

    Data on a GPU is copied to the host. A dtype that the format lacks is stored as another that
    keeps every value.
    """
    target = local_path(path)
    module = format_of(target, to_write=True)
    with naming("write", target):
        if not isinstance(volume, Volume):
            raise ArgumentTypeError(
                f"volume is a {type(volume).__name__}; expected rpp3d.Volume(data, affine)"
            )
        if not target.parent.is_dir():
            raise ArgumentError("its folder does not exist")
        if 0 in volume.data.shape:
            raise ArgumentError(f"volume has shape {tuple(volume.data.shape)}, and so no voxels")
        data = _on_host(volume)
        with replacing(target) as partial:
            module.write(partial, data, volume.affine)


def _on_host(volume: Volume) -> Array:
    """C-ordered, in the host's byte order. No format has bfloat16, and float32 holds it."""
    data = volume.data
    allocator, _, _, dtype = facts(inspect(data, "volume.data")[1], "volume.data")
    is_bfloat = dtype.name == "bfloat16"
    if allocator.framework == "PyTorch":
        data = (data.cpu().float() if is_bfloat else data.cpu()).numpy()
    elif allocator.framework == "CuPy":
        data = data.get()
    return np.ascontiguousarray(data, "float32" if is_bfloat else dtype.name)
