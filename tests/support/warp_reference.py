"""Resampling in plain NumPy and SciPy, for one volume and positions of shape (3, D, H, W)."""

import itertools

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

MODES = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "grid-wrap",
}


def turn(seed, source, result, scale=1.1):
    """A rotation about the centres, as (3, 4)."""
    angles = np.random.default_rng(seed).uniform(-30, 30, 3)
    linear = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * scale
    return np.c_[linear, (np.array(source) - 1) / 2 - linear @ (np.array(result) - 1) / 2]


def positions(matrix, shape):
    return np.tensordot(matrix[:3, :3], np.indices(shape), 1) + matrix[:3, 3, None, None, None]


def take(volume, index, border, fill):
    """Voxels at whole positions, by numpy.pad."""
    margin = int(np.abs(index).max()) + 1
    options = {"constant_values": -1} if border == "constant" else {}
    found = [
        np.pad(np.arange(n), margin, border, **options)[i.astype(int) + margin]
        for n, i in zip(volume.shape, index, strict=True)
    ]
    return np.where(np.min(found, axis=0) < 0, np.array(fill, volume.dtype), volume[tuple(found)])


def catmull_rom(x):
    x = np.abs(x)
    return np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2)


def sample(volume, at, interpolation, border="constant", fill=0):
    if interpolation == "nearest":
        return take(volume, np.floor(at + 0.5), border, fill)
    if interpolation == "linear":
        return ndimage.map_coordinates(
            volume.astype("f8"), at, order=1, mode=MODES[border], cval=fill
        )
    if interpolation == "cubic":
        steps = np.array(list(itertools.product(range(-1, 3), repeat=3)))[..., None, None, None]
        return sum(
            take(volume, index, border, fill) * catmull_rom(at - index).prod(axis=0)
            for index in np.floor(at) + steps
        )
    labels = np.unique(np.append(volume, np.array(fill, volume.dtype)))
    votes = np.array([sample(volume == v, at, "linear", border, v == fill) for v in labels])
    tied = votes >= votes.max(axis=0) - 1e-12
    nearest = sample(volume, at, "nearest", border, fill)
    keeps = np.take_along_axis(tied, np.searchsorted(labels, nearest)[None], 0)[0]
    return np.where(keeps, nearest, labels[tied.argmax(axis=0)])
