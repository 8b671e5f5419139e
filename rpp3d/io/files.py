"""Reads Volumes from files, and writes them."""

from __future__ import annotations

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
from rpp3d.transforms.types import Integers


def read(
    path: PathLike,
    *,
    label: bool = False,
    orient: str | None = None,
    start: int | Integers | None = None,
    size: int | Integers | None = None,
    level: int = 0,
    time: int | None = None,
    channels: int | Integers | None = None,
) -> Volume:
    """Reads a local file, or a box of it, as a Volume with a new NumPy array (C, D, H, W).

    W is the file's fastest spatial axis, so NIfTI's i, j and k are W, H and D. Where a file names
    its axes, x, y and z are W, H and D. Time, vectors and colours become channels, in the file's
    order. Values keep their stored dtype, in the host's byte order, unless the header scales them:
    then they are float32.

    Args:
        path: A file, a folder of DICOM files or of slices, or a path into a file, such as
            "a.h5/raw". The suffix picks the format.
        label: Whether to give exact integers, in a Volume that `is_label`. Scaled values are
            rounded into uint8, int16 or int32, and floats into int32. A value that is not near an
            integer is an error.
        orient: Three letters that say where W, H and D should point: R or L, A or P, and S or I,
            in any order. With "RAS", W runs to the right, H to the front and D to the head, as
            nearly as an oblique scan allows. Axes are only swapped and reversed, so nothing is
            resampled, and the anatomy stays in place.
        start, size: A box along D, H and W, counted after `orient`. One number serves all three
            axes. The box must lie within the volume, and the affine keeps it in place.
        level: A level of the pyramid in an OME-Zarr or a TIFF, where 0 is the finest.
        time: One time point, of a file that marks an axis as time. That is the fourth axis in
            NIfTI, Analyze, MGH and MetaImage.
        channels: One channel or a list of them, counted after `time`.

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
    """Stores a Volume in the format that the suffix names, and replaces a file whole or not at all.

    Equal volumes give equal bytes. No header field is carried over but the geometry. A dtype that
    the format lacks is stored as another that keeps every value, and if there is none, that is an
    error: MRC, for one, has no float64.

    Args:
        path: A name that ends in .nii, .nii.gz, .nrrd, .tif, .tiff, .mrc, .mrcs, .map, .rec, .zarr
            or .npy, in a folder that exists.
        volume: The Volume. Data on a GPU is copied to the host.

    >>> import nibabel  # which NIfTI needs
    >>> affine = np.array([[0, 0, 1, 0], [0, 1, 0, 0], [2.5, 0, 0, 0], [0, 0, 0, 1]])
    >>> rpp3d.io.write("ct.nii.gz", rpp3d.Volume(np.zeros((2, 3, 4), np.int16), affine))
    >>> rpp3d.io.read("ct.nii.gz")
    Volume(shape=(1, 2, 3, 4), dtype=int16, spacing=(2.5, 1.0, 1.0))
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
    """Gives the data C-ordered, in the host's byte order. No format has bfloat16, so it widens."""
    data = volume.data
    allocator, _, _, dtype = facts(inspect(data, "volume.data")[1], "volume.data")
    is_bfloat = dtype.name == "bfloat16"
    if allocator.framework == "PyTorch":
        data = (data.cpu().float() if is_bfloat else data.cpu()).numpy()
    elif allocator.framework == "CuPy":
        data = data.get()
    return np.ascontiguousarray(data, "float32" if is_bfloat else dtype.name)
