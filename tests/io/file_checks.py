"""What the tests of all formats share."""

import itertools
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rpp3d
from rpp3d import io

from support import needs
from support.data import assert_same_bits

SHEARED = np.array([[0.3, -2, 0.1, 10], [0, 0.4, 1, -20], [3, 0, 0.2, 30], [0, 0, 0, 1]])
TURN = np.array([[0.6, -0.48, 0.64], [0.8, 0.36, -0.48], [0, 0.8, 0.6]])
KJI = [2, 1, 0, 3]
X = np.arange(2 * 5 * 6 * 7, dtype=np.int16).reshape(2, 5, 6, 7)


def upright(spacing, origin=(0, 0, 0)):
    """Both are for x, y, z."""
    return np.vstack([np.c_[np.diag(spacing)[:, ::-1], origin], [0, 0, 0, 1]])


def check(path, data, affine=None, **options):
    volume = io.read(path, **options)
    assert_same_bits(volume.data, data)
    assert volume.data.flags.writeable and volume.data.flags.c_contiguous
    if affine is not None:
        np.testing.assert_allclose(volume.affine, affine, 1e-5, 1e-6 * abs(affine[:3]).max())


def check_boxes(path, data, **options):
    """Reads boxes from several threads, through a source that has been pickled."""
    source = pickle.loads(pickle.dumps(io.open(path, **options)))
    assert (source.shape, source.dtype) == (data.shape, data.dtype)
    spans = ([slice(n // 4, n - n // 3), slice(None), slice(n - 1, n)] for n in data.shape[1:])
    boxes = list(itertools.product(*spans))[::2]
    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(source.read_box, boxes))
    assert len(os.listdir("/proc/self/fd")) <= before
    for box, voxels in zip(boxes, found, strict=True):
        assert_same_bits(voxels, data[:, *box])
    out = np.zeros_like(data)
    pickle.loads(pickle.dumps(source)).read_box(boxes[0], out[:, *boxes[0]])
    assert_same_bits(out[:, *boxes[0]], found[0])
    with pytest.raises(IndexError, match=path.name):
        source.read_box((slice(0, data.shape[1] + 1),) * 3)


def itk_image(data):
    """A SimpleITK image of (C, D, H, W) voxels on an oblique grid."""
    sitk = needs.module("SimpleITK")
    image = sitk.GetImageFromArray(np.moveaxis(data, 0, 3) if len(data) > 1 else data[0])
    image.SetSpacing((0.5, 0.75, 3))
    image.SetOrigin((10, -20, 30))
    image.SetDirection(TURN.ravel())
    return image


def itk_affine(image):
    """From the places that SimpleITK gives to four voxels."""
    indices = [(0, 0, 1), (0, 1, 0), (1, 0, 0), (0, 0, 0)]
    places = np.array([image.TransformIndexToPhysicalPoint(index) for index in indices])
    places[:3] -= places[3]
    return np.vstack([(places * [-1, -1, 1]).T, [0, 0, 0, 1]])


def itk_voxels(image):
    voxels = needs.module("SimpleITK").GetArrayFromImage(image)
    return np.moveaxis(voxels, 3, 0) if voxels.ndim == 4 else voxels[None]


def check_as_itk(path):
    image = needs.module("SimpleITK").ReadImage(str(path))
    check(path, itk_voxels(image), itk_affine(image))


def refused(path, reason="", **options):
    with pytest.raises(rpp3d.Error, match=f"{re.escape(path.name)}.*{reason}"):
        io.read(path, **options)


def check_cuts(path, cut=None, spare=64):
    """The path is refused wherever its file, or the file `cut`, breaks off before `spare` bytes."""
    whole = (cut := cut or path).read_bytes()
    for size in range(0, len(whole) - spare, len(whole) // 40):
        cut.write_bytes(whole[:size])
        refused(path)
    cut.write_bytes(whole)


def spoil(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0x55
    path.write_bytes(content)
