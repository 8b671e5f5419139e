"""The recipes of nnU-Net, nnssl, MRI and microscopy, each as one pipeline on small volumes.

Lengths shrink with the patches, and so do MemBrain's noise and gradient, which would drown them.
Where a test's docstring names a difference, the pipeline only approximates its original.
"""

import dataclasses

import numpy as np
import pytest
import scipy.ndimage

import rpp3d
from rpp3d import Pipeline, presets
from rpp3d import transforms as T

from support.monai_recipes import KEYS, MODES, M, convert

COUNT, PATCH, FLAT = 24, (16, 16, 16), (8, 24, 24)
NEAREST = {"label_interpolation": "nearest", "seed": 0}
HALF = {"p_channel": 0.5, "per_channel": True}


def phantoms(shape=(28, 44, 44), classes=(0, 1, 2)):
    """Labels of smooth blobs, and images within 0 to 1 in which later classes are brighter."""
    rng = np.random.default_rng(0)
    field = scipy.ndimage.gaussian_filter(rng.normal(size=(COUNT, 1, *shape)), (0, 0, 2, 2, 2))
    rank = np.digitize(field, np.quantile(field, np.linspace(0, 1, len(classes) + 1)[1:-1]))
    image = 0.05 + 0.9 * rank / rank.max() + rng.uniform(-0.04, 0.04, rank.shape)
    return {"image": image.astype("f4"), "label": np.take(classes, rank).astype("i2")}


def assert_aligned(image, label, least=0.7):
    """They correlate, and better than after a shift by one voxel along any axis."""

    def agreement(moved):
        pairs = zip(image.reshape(len(image), -1), moved.reshape(len(image), -1), strict=True)
        return np.mean([abs(np.corrcoef(a, b)[0, 1]) for a, b in pairs if a.std() and b.std()])

    axes = [axis for axis in (-3, -2, -1) if label.shape[axis] > 1]
    shifted = [np.roll(label, by, axis) for by in (-1, 1) for axis in axes]
    assert agreement(label) > max(least, *map(agreement, shifted))


def assert_patches(out, size=PATCH, classes=(0, 1, 2), least=0.7):
    image, label = out["image"], out["label"]
    assert image.shape[2:] == label.shape[2:] == size and len(image) == COUNT
    assert image.dtype == "f4" and np.isfinite(image).all()
    assert label.dtype == "i2" and set(np.unique(label)) == set(classes)
    assert_aligned(image[:, 0], label[:, 0], least)


def test_nnunets_da5():
    assert_patches(presets.nnunet_da5(PATCH, seed=0)(phantoms()))


@pytest.mark.parametrize(("size", "degrees"), [((1, 24, 24), 180), ((1, 16, 32), 15)])
def test_nnunet_on_slices(size, degrees):
    crop, turn, *rest = presets.nnunet(size, mirror_axes="HW").steps
    turn = dataclasses.replace(turn, degrees={"D": (-degrees, degrees)})
    assert_patches(Pipeline([crop, turn, *rest], seed=0)(phantoms()), size)


def test_nnunets_cascade():
    steps = [
        *presets.nnunet(PATCH).steps,
        T.OneHot([1, 2], keys="earlier"),
        T.RandomMorphology((1, 2), key="earlier", p=0.4, p_mask=0.5),
        T.DropComponent(0.15, key="earlier", p=0.2, p_mask=0.5),
        T.Join(["image", "earlier"], "image"),
    ]
    batch = phantoms()
    out = Pipeline(steps, roles={"earlier": "label"}, seed=0)(batch | {"earlier": batch["label"]})
    assert_patches(out)
    masks = out["image"][:, 1:]
    assert set(np.unique(masks.sum(1))) == {0, 1}
    is_right = (masks == np.concatenate([out["label"] == n for n in (1, 2)], 1)).all((1, 2, 3, 4))
    assert 0.3 < is_right.mean() < 0.9


def test_nnssls_masked_autoencoder():
    """The original interpolates by a B-spline, and this by a cubic convolution."""
    chances = {"p_rotate": 0.2, "p_scale": 0.2}
    turn = T.RandomAffine(
        (-30, 30), T.Split(0.7, 1.4), size=PATCH, interpolation="cubic", **chances
    )
    assert_patches(Pipeline([turn, T.RandomFlip()], seed=0)(phantoms()))


def test_models_genesis():
    """Boxes are shuffled in turn and may touch the faces, and the curve spans the image's range."""
    flip = T.OneOf([T.RandomFlip(axis, p=1) for axis in "DH"], p=2 / 3)
    flips = T.Compose([flip, T.Compose([flip, T.Compose([flip], p=0.4)], p=0.4)], p=0.4)
    noise = {"fill": "noise", "noise_range": (0, 1), "keys": "image"}
    inside = T.Cutout((3, 7), T.Choice(range(6), [5, 4.75, 4.5, 4.3, 4.1, 77.4]), **noise)
    outside = T.Cutout(
        (9, 12), T.Choice(range(1, 6), [5, 4.75, 4.5, 4.3, 81.5]), invert=True, **noise
    )
    steps = [
        flips,
        T.Join("image", "target"),
        T.Cutout((0.5, 2.5), 200, fill="shuffle", p=0.5, keys="image"),
        T.HistogramShift(64, bezier=True, p_invert=0.5, p=0.9, keys="image"),
        T.OneOf([inside, outside], [0.2, 0.8], p=0.9),
    ]
    given = phantoms((20, 20, 20))["image"]
    image, target = map(Pipeline(steps, seed=0)({"image": given}).get, ["image", "target"])
    flipped = [np.flip(given, axes) for axes in ((), 2, 3, (2, 3))]
    assert np.any([(target == own).all((1, 2, 3, 4)) for own in flipped], 0).all()
    assert 0 <= image.min() < image.max() <= 1 and (image != target).mean() > 0.8
    assert_aligned(image, target, 0.3)


def test_the_crops_of_voco_and_simclr():
    """The crops are cut and stacked before the pipeline, and low resolution grows back linearly."""
    gamma = T.Gamma(T.Split(0.7, 1.5), keep_stats=True, per_channel=True, p=0.3)
    steps = [
        T.GaussianNoise((0, 0.1), p=0.1),
        T.GaussianBlur((0.5, 1), truncate=4, border="symmetric", p=0.2, **HALF),
        T.Brightness((0.75, 1.25), per_channel=True, p=0.15),
        T.Contrast(T.Split(0.75, 1.25), per_channel=True, p=0.15),
        T.LowResolution((0.5, 1), p=0.1, **HALF),
        dataclasses.replace(gamma, invert=True, p=0.1),
        gamma,
        T.RandomFlip(),
        T.RandomRot90("DH", (1, 2, 3), p=0.3),
    ]
    assert_patches(Pipeline(steps, seed=0)(phantoms(PATCH)))


def test_torchios_tutorial():
    """Motion cuts other bands of k-space, sizes round, and the spline's outer points move too."""
    percentiles = [1, *range(10, 100, 10), 99]
    affine = T.RandomAffine((-10, 10), dict.fromkeys("DHW", (0.9, 1.1)), fill="minimum")
    steps = [
        T.Reorient("RAS"),
        T.Resample(4),
        T.CenterCrop((16, 20, 16)),
        T.Motion((-10, 10), (-2.5, 2.5), p=0.2),
        T.Rescale(percentiles=percentiles, landmarks=np.linspace(0, 100, 11), clip=False),
        T.BiasField(0.5, p=0.3),
        T.Join("image", "bright"),
        T.Normalize(keys="bright"),
        T.Normalize(mask="bright", keys="image"),
        T.GaussianNoise((0, 0.25), p=0.5, keys="image"),
        T.RandomFlip("LR"),
        T.OneOf([affine, T.RandomElastic(7.5, unit="mm", fill="minimum")], [0.8, 0.2]),
        T.OneHot(3),
    ]
    affine = np.diag([-3.0, 3, 3, 1])
    scans = {k: [rpp3d.Volume(x, affine) for x in v] for k, v in phantoms((24, 28, 24)).items()}
    out = Pipeline(steps, **NEAREST)(scans)
    image, label = (np.stack([own.data for own in out[key]]) for key in KEYS)
    assert label.shape == (COUNT, 3, 16, 20, 16) and (label.sum(1) == 1).all()
    assert abs(image[:, 0][label[:, 2]].mean()) < 0.6 < -image[:, 0][label[:, 0]].mean()
    assert_aligned(image, label.argmax(1))


def test_synthseg():
    """Its deformation, bias field and resolutions come from other families than the original's."""
    shared = [{"labels": pair} for pair in ((4, 136), (43, 163))]
    made = presets.synthseg(PATCH, swap_labels=[(4, 43), (136, 163)], tissues=shared)
    pipe = Pipeline([*made.steps, T.RemapLabels({136: 4, 163: 43})], **NEAREST)
    image, label = map(pipe({"label": phantoms(classes=(0, 4, 136))["label"]}).get, KEYS)
    assert image.shape == (COUNT, 1, *PATCH) and 0 <= image.min() < image.max() <= 1
    assert {tuple(np.unique(own)) for own in label} == {(0, 4), (0, 43)}
    assert_aligned(image, label > 0, 0.3)


def test_pytorch_3dunets_confocal_boundaries():
    """Patches are aimed where the original's are filtered, and zoom and field are rpp3d's own."""

    def with_boundaries(sample, rng):
        label, near = sample["label"], scipy.ndimage.generate_binary_structure(3, 2)[None]
        edges = scipy.ndimage.morphological_gradient(label, footprint=near) > 0
        return {"label": np.concatenate([edges, label])}

    mirrored = {"border": "symmetric"}
    steps = [
        T.Normalize(),
        T.RandomCrop(FLAT, foreground=0.99),
        T.RandomAffine(scale=dict.fromkeys("DHW", (0.9, 1.1)), p=0.9, **mirrored),
        T.RandomFlip(),
        T.RandomRot90("HW"),
        T.RandomAffine({"D": T.Choice(range(-45, 45))}, interpolation="nearest", **mirrored),
        T.RandomElastic(2, 4, interpolation="cubic", p=0.1, **mirrored),
        T.GaussianBlur((0.1, 2), truncate=4, border="edge", p=0.5),
        T.GaussianNoise((0, 1), p=0.2),
        T.PoissonNoise((0, 1), additive=True, p=0.2),
        T.Apply(with_boundaries),
    ]
    out = Pipeline(steps, **NEAREST)(phantoms())
    edges, label = out["label"][:, :1], out["label"][:, 1:]
    assert_patches(out | {"label": label}, FLAT)
    assert edges[..., 1:][np.diff(label) != 0].all() and not edges.all()


def affinities(sample, rng):
    """Which voxels share a shrunken neuron with the one before them, and balancing weights."""
    label, cross = sample["label"][0], scipy.ndimage.generate_binary_structure(2, 1)[None]
    label = label * (scipy.ndimage.morphological_gradient(label, footprint=cross) == 0)
    joined = np.stack([(label == np.roll(label, 1, axis)) & (label > 0) for axis in range(3)])
    share = np.clip(joined.mean(), 0.05, 0.95)
    return {"affinities": joined, "weights": 0.5 / np.where(joined, share, 1 - share)}


def test_gunpowders_cremi():
    """A slip adds to the shifts, the spline's points lie evenly, and targets are cropped later."""
    steps = [
        T.RandomCrop(FLAT),
        T.RandomAffine({"D": (0, 90)}, size=(8, 32, 32), border="reflect"),
        T.RandomElastic({"H": 2, "W": 2}, (5, 4, 4), border="reflect"),
        T.SliceShift((-4, 4), border="reflect"),
        T.CenterCrop(FLAT),
        T.RandomFlip(),
        T.RandomTranspose("HW"),
        T.SliceDefects(p_missing=0, p_contrast=1, contrast=(0.9, 1.1), offset=(-0.1, 0.1)),
        T.Clip(0, 1),
        T.Apply(affinities, adds={"affinities": "label", "weights": "map"}),
    ]
    assert_patches(out := Pipeline(steps, **NEAREST)(phantoms()), FLAT)
    assert 0 <= out["image"].min() < out["image"].max() <= 1
    assert out["affinities"].shape == out["weights"].shape == (COUNT, 3, *FLAT)
    assert not out["affinities"][:, 2:, ..., 1:][np.diff(out["label"]) != 0].any()


def smear_two_sections(sample, rng):
    image = sample["image"].copy()
    chosen, axis = rng.choice(image.shape[1], 2, replace=False), rng.integers(2, 4)
    image[:, chosen] = scipy.ndimage.uniform_filter1d(image[:, chosen], 3, axis)
    return {"image": image}


def lose_two_sections(sample, rng):
    """Sizes must stay, so the outer sections are repeated, and the later crop takes them off."""
    depth = sample["image"].shape[1]
    kept = np.delete(np.arange(depth), 1 + rng.choice(depth - 2, 2, replace=False))
    return {key: sample[key][:, np.pad(kept, 1, "edge")] for key in KEYS}


def test_pytorch_connectomics():
    """Noise and blur lie under soft windows, tears stand for lines, and sections never turn."""
    steps = [
        T.RandomCrop((10, 36, 36)),
        T.Local(T.GaussianNoise(0.17), 0.15, p=0.75),
        T.Clip(0, 1),
        T.Local(T.LowResolution((1 / 8, 1 / 2), axes="HW"), 0.15, p=0.5),
        T.Apply(smear_two_sections, p=0.5),
        T.SliceShift(T.Split(-4, 4, 0), p_slip=0.05, p_shift=0.05, p=0.5),
        T.Apply(lose_two_sections, p=0.5),
        T.SliceDefects(0, 0, p_torn=0.47, tear=1, fill=0.5, p=0.9),
        T.Pointwise(
            lambda x, gain, lift, power: np.clip(x * gain + lift, 0, 1) ** 2**power,
            gain=(0.85, 1.15),
            lift=(-0.15, 0.15),
            power=(-1, 1),
            p=0.75,
        ),
        T.RandomElastic({"H": 2, "W": 2}, (4, 8, 8), p=0.75),
        T.RandomAffine(scale=dict.fromkeys("HW", (0.8, 1.25)), p=0.5),
        T.RandomRot90("HW"),
        T.CenterCrop(FLAT),
        T.RandomFlip(),
        T.RandomTranspose("HW"),
        T.Normalize(0.5, 0.5),
    ]
    assert_patches(out := Pipeline(steps, **NEAREST)(phantoms()), FLAT)
    assert abs(out["image"]).max() <= 1 + 1e-6


def test_stardist():
    """An aimed patch is centred on a nucleus, where the original's only holds a part of one."""
    steps = [
        T.Rescale(percentiles=(1, 99.8), clip=False),
        T.RandomCrop(FLAT, foreground=0.9),
        T.RandomTranspose("HW"),
        T.RandomFlip("HW"),
        T.Brightness((0.6, 2)),
        T.Shift((-0.2, 0.2)),
    ]
    assert_patches(out := Pipeline(steps, seed=0)(phantoms()), FLAT, least=0.99)
    assert -0.3 < out["image"].min() < 0 < 1 < out["image"].max() < 2.3


def test_membrain_seg():
    """Boxes get 0 in place of the image's mean, and low resolution is rpp3d's own."""
    swaps = [M.Transposed(KEYS, order) for order in ((0, 2, 1, 3), (0, 3, 2, 1), (0, 1, 3, 2))]
    moves = convert(
        M.RandRotated(KEYS, *[np.pi / 6] * 3, 1, mode=MODES),
        M.RandZoomd(KEYS, 1, 0.7, 1.43, ("trilinear", "nearest-exact"), "constant"),
        *(M.RandRotate90d(KEYS, 1, 3, plane) for plane in ((0, 1), (0, 2), (1, 2))),
        *[M.OneOf([*swaps, M.Identityd(KEYS)], [1, 1, 1, 3])] * 3,
    )
    smooth = convert(M.RandGaussianSmoothd("image", *[(0.3, 1.5)] * 3, prob=1)).steps
    corner = {"sigma": dict.fromkeys("HW", T.Uniform(1 / 6, 1, log=True)), "centre": (-0.03, 0.1)}
    steps = [
        T.RandomCrop(PATCH, fill={"label": 2}),
        *moves.steps,
        T.OneOf([T.Median((2, 3)), *smooth]),
        T.GaussianNoise((0, 0.07)),
        T.Shift(T.Normal(0, 0.5)),
        T.OneOf([T.Contrast((0.5, 2), clip=clips) for clips in (True, False)]),
        T.LowResolution((0.25, 1)),
        T.Gamma((0.5, 4.5), keep_stats=True),
        T.Gamma((0.5, 4.5), keep_stats=True, invert=True),
        T.OneOf([T.RandomFlip(axis, p=1) for axis in "DHW"], p=0.5),
        T.Cutout((1.5, 5.5), (1, 5)),
        T.Local(T.Shift(T.Choice([(-0.5, -0.1), (0.1, 0.5)])), **corner),
        T.Local(T.Gamma(T.Choice([(0.01, 0.8), (1.5, 4)])), **corner),
        T.Sharpen((0.1, 1)),
        T.DeepSupervision([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]),
    ]
    out = Pipeline(steps, **NEAREST)(phantoms(classes=(0, 1)))
    assert_patches(out, classes=(0, 1), least=0.2)
    assert [own.shape[-1] for own in out["label_scales"]] == [16, 8, 4, 2, 1]


def test_the_czii_winners_segmentation():
    """The label is interpolated and mixed as an image is, so a copy of the image stays one."""
    moves = convert(
        M.NormalizeIntensityd("image"),
        M.RandSpatialCropSamplesd(KEYS, PATCH, 4),
        *(M.RandFlipd(KEYS, 0.5, axis) for axis in range(3)),
        M.RandRotate90d(KEYS, 0.75),
        M.RandRotated(KEYS, 0.78, prob=0.5, padding_mode="reflection"),
    )
    image = phantoms()["image"]
    scored = (image - image.mean((2, 3, 4), keepdims=True)) / image.std((2, 3, 4), keepdims=True)
    pipe = Pipeline([*moves.steps, T.MixUp(1)], **moves.options)
    out = pipe({"image": image, "label": scored.repeat(6, 1)})
    assert out["label"].shape == (COUNT, 6, *PATCH) and out["image"].std() < 0.85
    assert abs(out["label"] - out["image"]).max() < 1e-4


def test_the_czii_winners_detection():
    """A point on each particle's rim carries its radius, and padding lets a window stick out."""
    steps = [
        T.Rescale(),
        T.Pad(8),
        T.RandomCrop(PATCH, foreground=1, key="centres"),
        T.RandomAffine({"D": (0, 360), "H": (-5, 5), "W": (-5, 5)}, (0.95, 1.05)),
        T.RandomFlip(),
    ]
    centres, image = np.array([[2, 3, 20], [14, 15, 9]]), np.zeros((COUNT, 1, 24, 24, 24), "f4")
    for centre in centres:
        image[:, 0, np.linalg.norm(np.indices((24,) * 3).T - centre, axis=3).T < 2.5] = 7
    points = {"centres": [centres] * COUNT, "rims": [centres + np.array([0, 0, 2])] * COUNT}
    out = Pipeline(steps, roles=dict.fromkeys(points, "points"), seed=0)({"image": image, **points})
    moved, inside = np.array(out["centres"]), np.array(out["centres_inside"])
    assert (abs(moved - 7.5).max(2).min(1) < 1).all()
    assert (out["image"][inside.nonzero()[0], 0, *moved[inside].round().astype(int).T] > 0.9).all()
    radii = np.linalg.norm(np.array(out["rims"]) - moved, axis=2)
    assert 2 / 1.05 <= radii.min() < 2 < radii.max() <= 2 / 0.95
