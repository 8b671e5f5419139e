"""Runs a MONAI Compose and its converted pipeline on the same sample."""

import dataclasses

import numpy as np
import scipy.ndimage
import scipy.stats
from scipy.spatial.transform import Rotation

import rpp3d

from support import needs

KEYS = ["image", "label"]
MODES = ("bilinear", "nearest")


class _Transforms:
    """MONAI's transforms, imported when the first is asked for."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(needs.module("monai.transforms"), name)


M = _Transforms()


def convert(*steps, seed=0):
    """This also seeds the transforms themselves."""
    compose = M.Compose(steps).set_random_state(seed)
    return needs.module("rpp3d.integrations.monai").convert(compose, seed=seed)


def oblique():
    """The affine of a scan that is turned by a few degrees from LPS, with thick slices."""
    affine = np.eye(4)
    turn = Rotation.from_euler("xyz", (9, -14, 187), degrees=True).as_matrix()
    affine[:3] = np.column_stack([turn * (0.83, 0.91, 2.37), (40, 55, -20)])
    return affine


def scan(shape=(15, 18, 11), channels=2):
    """A smooth image and a label, as arrays in MONAI's order."""
    noise = np.random.default_rng(shape).normal(size=(channels + 1, *shape))
    smooth = scipy.ndimage.gaussian_filter(noise, (0, 1, 1, 1))
    smooth /= smooth.std()
    label = np.digitize(smooth[:1], (0.3, 0.9, 1.5)).astype("f4")
    return {"image": (100 * smooth[1:] + 30).astype("f4"), "label": label}


def tensors(arrays=None):
    meta_tensor = needs.module("monai.data").MetaTensor
    return {k: meta_tensor(v.copy(), affine=oblique()) for k, v in (arrays or scan()).items()}


def write(folder, arrays, affine=None, name="case"):
    """Saves NIfTI files with nibabel, and returns their paths."""
    nibabel, paths = needs.module("nibabel"), {}
    for key, array in arrays.items():
        stored = array[0] if len(array) == 1 else np.moveaxis(array, 0, -1)
        paths[key] = str(folder / f"{name}-{key}.nii.gz")
        nibabel.Nifti1Image(stored, oblique() if affine is None else affine).to_filename(paths[key])
    return paths


def on_target(target, sample):
    return {k: rpp3d.Volume(target.put(v.numpy()), v.affine.numpy()) for k, v in sample.items()}


def assert_agree(got, expected, get=np.asarray, has_affine=True, ties=0):
    """`ties` is the share of a label's voxels that may differ, where positions are float32."""
    for key, wanted in expected.items():
        if hasattr(wanted, "affine"):
            own = got[key]
            values, wanted_values = get(own.data), wanted.numpy()
            assert (values.shape, values.dtype) == (wanted_values.shape, wanted_values.dtype), key
            limit = 1e-4 * max(abs(wanted_values.astype(float)).max(), 1)
            is_near = abs(values.astype(float) - wanted_values) <= limit
            assert 1 - is_near.mean() <= ties * (key == "label"), (key, is_near.mean())
            if has_affine:
                np.testing.assert_allclose(own.affine, wanted.affine, atol=2e-4, err_msg=key)


def with_values(draw, step=-1, **values):
    """A draw for one sample, in which a step has other values."""
    steps, own = list(draw.steps), draw.steps[step][1]
    changed = {name: np.reshape(value, own[name].shape) for name, value in values.items()}
    steps[step] = steps[step][0], own | changed
    return dataclasses.replace(draw, steps=tuple(steps))


def many_draws(pipe, arrays, count=600):
    """The last step's values for so many copies of a sample."""
    return pipe.draw({k: np.stack([v] * count) for k, v in arrays.items()}).steps[-1][1]


def assert_same_distribution(ours, theirs):
    """Of each column."""
    ours, theirs = (np.reshape(own, (len(own), -1)).astype(float) for own in (ours, theirs))
    for one, other in zip(ours.T, theirs.T, strict=True):
        assert scipy.stats.ks_2samp(one, other, method="asymp").pvalue > 1e-4
