"""The UNet3D and BraTS presets against NumPy, the presets' arguments, and a real CT."""

import importlib.util
import pickle

import numpy as np
import pytest

import rpp3d
from rpp3d import presets

from support import needs

SHAPE, PATCH = (20, 23, 26), (12, 16, 14)


def volumes(count):
    """Images with a background of zeros, as in a skull-stripped scan."""
    rng = np.random.default_rng(0)
    image = rng.normal(300, 80, (count, 2, *SHAPE)).astype(np.float32)
    image[rng.random(image.shape) < 0.3] = 0
    return {"image": image, "label": rng.integers(4, size=(count, 1, *SHAPE), dtype=np.uint8)}


def moved(batch, draw, n):
    start, flags = draw.steps[0][1]["start"][n], draw.steps[1][1]["flags"][n]
    box = (n, slice(None), *map(slice, start, start + PATCH))
    return [np.flip(batch[key][box], np.flatnonzero(flags) + 1) for key in ("image", "label")]


def test_unet3d_matches_numpy():
    pipe, batch = presets.unet3d(PATCH, seed=0), volumes(48)
    batch["image"] /= 300
    draw = pipe.draw(batch)
    got, (*_, (_, brightness), (_, noise)) = pipe.apply(draw, batch), draw.steps
    assert brightness["on"].any() and noise["on"].any() and got["label"].dtype == np.uint8
    for n in range(48):
        image, label = moved(batch, draw, n)
        np.testing.assert_array_equal(got["label"][n], label)
        added = got["image"][n] - image * (brightness["factor"][n] if brightness["on"][n] else 1)
        if noise["on"][n]:
            added /= noise["std"][n]
            assert abs(added.mean()) < 0.06 and abs(added.std() - 1) < 0.05
        else:
            assert abs(added).max() < 1e-6


def test_unet3d_crops_around_the_two_largest_components():
    label = np.zeros((1, 100, 100, 100), np.uint8)
    for at, side in ((15, 5), (45, 4), (75, 3)):
        label[0, at : at + side, at : at + side, at : at + side] = 1
    batch = {"image": [label.astype(np.float32)] * 40, "label": [label] * 40}
    voxels = presets.unet3d(8, seed=0)(batch)["label"].sum(axis=(1, 2, 3, 4)).tolist()
    assert voxels.count(5**3) >= 3 and voxels.count(4**3) >= 3 and 3**3 not in voxels


def z_score_of_nonzero(image):
    masked = np.ma.masked_equal(image.astype(np.float64), 0)
    return np.stack([((x - x.mean()) / x.std()).filled(0) for x in masked])


def test_brats_matches_numpy_and_monai():
    pipe, batch = presets.brats(PATCH, seed=0), volumes(4)
    draw = pipe.draw(batch)
    got, (*_, (_, brightness), (_, shift), _) = pipe.apply(draw, batch), draw.steps
    references = [z_score_of_nonzero]
    if importlib.util.find_spec("monai"):
        transforms = needs.module("monai.transforms")
        references.append(transforms.NormalizeIntensity(nonzero=True, channel_wise=True))
    assert got["label"].dtype == bool
    for n in range(4):
        image, label = moved(batch, draw, n)
        regions = [np.isin(label[0], region) for region in ([2, 3], [1, 2, 3], [2])]
        np.testing.assert_array_equal(got["label"][n], regions)
        for normalize in references:
            expected = np.asarray(normalize(image.copy())) * brightness["factor"][n]
            np.testing.assert_allclose(got["image"][n], expected + shift["offset"][n], atol=1e-5)


@pytest.mark.parametrize(
    "pipe",
    [
        presets.nnunet(
            (4, 16, 16), mask_channels=[0], regions=[(1, 2), 2], deep_supervision_scales=[1, 0.5]
        ),
        presets.unet3d(seed=3),
        presets.brats(layout="NDHWC"),
    ],
    ids=["nnunet", "unet3d", "brats"],
)
def test_presets_can_be_stored(pipe, tmp_path):
    pipe.save(tmp_path / "pipe.toml")
    for copy in (rpp3d.Pipeline.load(tmp_path / "pipe.toml"), pickle.loads(pickle.dumps(pipe))):
        assert repr(copy) == repr(pipe)


@pytest.mark.parametrize(
    ("preset", "argument", "value"),
    [
        (presets.nnunet, "patch_size", (128, 128)),
        (presets.nnunet, "crop", "centre"),
        (presets.nnunet, "mirror_axes", "XY"),
        (presets.nnunet, "mask_channels", [-1]),
        (presets.nnunet, "mask_channels", [True, False]),
        (presets.nnunet, "mask_channels", 1),
        (presets.nnunet, "regions", [1.5]),
        (presets.nnunet, "deep_supervision_scales", [1, 2]),
        (presets.unet3d, "patch_size", 0),
        (presets.brats, "patch_size", (1, 2)),
    ],
)
def test_errors_name_the_argument(preset, argument, value):
    with pytest.raises(rpp3d.Error, match=argument):
        preset(**{argument: value})


def test_nnunet_keeps_a_cts_labels_on_its_anatomy():
    folder, nibabel = needs.shared_data() / "ct", needs.module("nibabel")
    ct, label = (
        np.asarray(nibabel.load(folder / f"{name}.nii.gz").dataobj).T[None]
        for name in ("image", "label")
    )
    image, label = ((ct - ct.mean()) / ct.std()).astype(np.float32), label.astype(np.int16)
    tissue = np.bincount(label.ravel(), image.ravel()) / np.bincount(label.ravel()).clip(1)
    pipe, seen = presets.nnunet(80, seed=0), set()
    for epoch in range(8):
        out = pipe({"image": image, "label": label}, ids=[0], epoch=epoch)
        assert out["image"].shape == out["label"].shape == (1, 80, 80, 80)
        assert np.isfinite(out["image"]).all() and np.isin(out["label"], np.unique(label)).all()
        expected, inside = tissue[out["label"]], out["label"] > 0
        fits = [
            np.corrcoef(np.roll(out["image"], shift, (1, 2, 3))[inside], expected[inside])[0, 1]
            for shift in [(0, 0, 0), *np.eye(3, dtype=int) * 2, *np.eye(3, dtype=int) * -2]
        ]
        assert fits[0] == max(fits) > 0.5
        seen.add(out["image"].tobytes())
    assert len(seen) == 8
