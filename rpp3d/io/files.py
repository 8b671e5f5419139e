"""Volumes from and to files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError, within
from rpp3d.geometry.axis_codes import read_axis_codes, reorientation
from rpp3d.geometry.blocks import box_of
from rpp3d.geometry.parameters import Ints
from rpp3d.io import zarr
from rpp3d.io.formats import PathLike, format_of, local_path, naming
from rpp3d.io.source import open_source
from rpp3d.io.stored import Array
from rpp3d.transforms.fields import triple, whole


def read(
    path: PathLike,
    *,
    label: bool = False,
    orient: str | None = None,
    start: int | Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    level: int = 0,
    time: int | None = None,
    channels: int | Sequence[int] | None = None,
) -> Volume:
    """A local file as a Volume with a new NumPy array (C, D, H, W) in the host's byte order.

    `path` may also be a folder of DICOM files or slices, or lead into a file: "a.h5/raw".
    Scaled values become float32. With `label`, the values are exact integers, and the Volume
    `is_label`. `orient="RAS"` swaps and reverses axes so that W runs to the right, H to the front
    and D to the head, and the anatomy stays where it is. Any other order of R or L, A or P, and S
    or I says likewise where W, H and D point.

    `start` and `size` give a box along D, H and W of the result, and the affine keeps it in place.
    `level` chooses among the levels of a pyramid, the finest first, `time` one time point, and
    `channels` one channel or several.

    >>> rpp3d.io.write("ramp.npy", rpp3d.Volume(np.arange(8).reshape(2, 2, 2)))
    >>> rpp3d.io.read("ramp.npy", start=(1, 0, 1)).data.tolist()
    [[[[5], [7]]]]
    """
    codes = None if orient is None else read_axis_codes(orient, "orient")
    source = open_source(path, label=label, level=level, time=time, channels=channels)
    order, reverses = reorientation(source.affine, codes) if codes else ((0, 1, 2), (False,) * 3)
    shape = np.array(source.shape[1:])[list(order)]
    with within(source.name):
        begin, extent = _read_box(start, size, shape)
    in_file = np.argsort(order)
    begin, extent = np.where(reverses, shape - begin - extent, begin)[in_file], extent[in_file]
    affine = source.affine.copy()
    affine[:, 3] += affine[:, :3] @ begin
    volume = Volume(source.read_box(box_of(begin, begin + extent)), affine, is_label=source.label)
    return volume if codes is None else _reoriented(volume, codes)


def _read_box(start: Any, size: Any, shape: Ints) -> tuple[Ints, Ints]:
    begin = np.array(triple(whole(0))(0 if start is None else start, "start"))
    extent = shape - begin if size is None else np.array(triple(whole(1))(size, "size"))
    if (extent < 1).any() or (begin + extent > shape).any():
        raise BoundsError(
            f"the box with start={start} and size={size} does not lie within its D, H, W of "
            f"{tuple(shape.tolist())}"
        )
    return begin, extent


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
        if module is zarr:
            zarr.check_replaceable(target)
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
