"""A seed keeps giving the draws and results that it gave in the release.

The records in tests/stored were written by commit b63900e, and those of later steps by the commit
that added them. Running this file as a script records the recipes that are new, and never changes
an entry that is there.
"""

import json
import pickle

import numpy as np
import pytest

from rpp3d import Draw, Pipeline, Volume, presets
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import needs

STORED = needs.ROOT / "tests" / "stored"
DRAWS, RESULTS = STORED / "released-draws.json", STORED / "released-results.npz"
PICKLE = STORED / "pipeline-1.pickle"
SEED, EPOCH, IDS, SPACING = 11, 3, [7, "liver_4", 2**63], (2, 1, 0.8)
SOME = {"p": 0.8, "p_channel": 0.7, "per_channel": True}
STEPS = {
    "Apply": T.Apply(
        lambda s, rng: {"image": s["image"] + rng.bit_generator.random_raw() % 9}, p=0.8
    ),
    "BiasField": T.BiasField((0.1, 0.3), **SOME),
    "Brightness": T.Brightness(T.Normal(1, 0.2), **SOME),
    "CenterCrop": T.CenterCrop((4, 9, 5), fill=3),
    "Clip": T.Clip((-1, 0), 1, p=0.8),
    "Compose": T.Compose([T.RandomFlip(), T.Shift((0, 1))], p=0.7),
    "Contrast": T.Contrast(T.Split(0.5, 2), **SOME),
    "CropToContent": T.CropToContent(above=1.99, margin=(0, 1, 0), multiple=2),
    "Cutout": T.Cutout((1, 4), 2, fill=(0, 1), **SOME),
    "DeepSupervision": T.DeepSupervision([1, 0.5]),
    "Gamma": T.Gamma((0.7, 1.5), keep_stats=True, invert=True, **SOME),
    "GaussianBlur": T.GaussianBlur((0.5, 1), per_axis=True, **SOME),
    "GaussianNoise": T.GaussianNoise((0.1, 1), mean=(0, 1), **SOME),
    "Join": T.Join(["image", "label"], "both"),
    "Lambda": T.Lambda(abs),
    "LowResolution": T.LowResolution((0.5, 1), **SOME),
    "MaskImage": T.MaskImage([1], fill=4),
    "Normalize": T.Normalize(nonzero=True),
    "OneOf": T.OneOf([T.Shift((1, 2)), T.OneOf([T.RandomFlip(), T.Gamma(2)])], (1, 2), p=0.9),
    "Pad": T.Pad(1, (0, 1, 2), multiple=2, border="reflect"),
    "Pointwise": T.Pointwise(lambda x, b, a: x * a + b, b=(0, 1), a=(1, 2), **SOME),
    "RandomAffine": T.RandomAffine((-30, 30), (0.8, 1.2), (0, 0.1), (-1, 1), size=5, p=0.8),
    "RandomCrop": T.RandomCrop(4, 0.7),
    "RandomElastic": T.RandomElastic((1, 2), 4, p=0.8),
    "RandomFlip": T.RandomFlip(swap_labels={"W": [(1, 2)]}),
    "RandomRot90": T.RandomRot90("HW", p=0.8),
    "Regions": T.Regions([(1, 2), 2]),
    "RemapLabels": T.RemapLabels({1: 5, -1: 0}),
    "Reorient": T.Reorient("PIR"),
    "Resample": T.Resample(1.3),
    "Rescale": T.Rescale(percentiles=(5, 90), p=0.8),
    "Resize": T.Resize((4, 9, 6), interpolation="cubic"),
    "RicianNoise": T.RicianNoise((0.1, 1), **SOME),
    "Shift": T.Shift(T.Choice((1, 2, 4), (1, 2, 1)), **SOME),
    "CutMix": T.CutMix(0.7, p=0.8),
    "DropComponent": T.DropComponent(0.1, classes=[1, 2], p_mask=0.8),
    "Ghosting": T.Ghosting((0.2, 1), (2, 4), **SOME),
    "Gibbs": T.Gibbs(**SOME),
    "HistogramShift": T.HistogramShift((4, 6), p_invert=0.5, **SOME),
    "LabelsToImage": T.LabelsToImage(tissues=[{"labels": 1, "mean": (2, 3)}]),
    "Local": T.Local(T.Shift((1, 2)), **SOME),
    "Median": T.Median((2, 4), **SOME),
    "MissingWedge": T.MissingWedge(**SOME),
    "MixUp": T.MixUp(0.7, p=0.8),
    "Motion": T.Motion(shift=(-1, 1), **SOME),
    "OneHot": T.OneHot(3),
    "PoissonNoise": T.PoissonNoise((2, 20), **SOME),
    "RandomMorphology": T.RandomMorphology((1, 2), classes=[1, 2], p_mask=0.8),
    "RandomTranspose": T.RandomTranspose("HW", p=0.8),
    "Sharpen": T.Sharpen((0.1, 1), **SOME),
    "SliceDefects": T.SliceDefects(0.2, 0.3, 0.2, contrast=(0, 1), tear=2, **SOME),
    "SliceShift": T.SliceShift((-2, 2), p_slip=0.3, p_shift=0.3),
    "Spike": T.Spike(count=(1, 2), **SOME),
}
RECIPES = {name: [step] for name, step in STEPS.items()} | {
    "components": [T.RandomCrop(3, 1, components=2)],
    "classes": [T.RandomCrop(3, 0.7, classes=[0, (1, 2)], weights=(1, 2), mask="image", jitter=1)],
    "anatomical": [T.RandomFlip("LR,SI"), T.Resample(1.3), T.RandomCrop(4, 1)],
    "nnunet": presets.nnunet(5, mask_channels=[0], deep_supervision_scales=[1, 0.5]).steps,
    "nnunet, flat": presets.nnunet((2, 7, 7), crop="center", regions=[(1, 2), 2]).steps,
    "unet3d": presets.unet3d(4).steps,
    "brats": presets.brats(4).steps,
    "nnunet_da5": presets.nnunet_da5(5).steps,
    "mri": presets.mri(voxel_size=8).steps,
    "synthseg": presets.synthseg(5).steps,
    "em": presets.em(4).steps,
    "cutouts": [T.Cutout((2, 4), (1, 3), fill=fill) for fill in ("mean", "noise", "shuffle")],
    "uniform": [T.RandomAffine("uniform"), T.HistogramShift(bezier=True)],
}
ROUTES = ["ids", "no ids", "loader"]


def make_batch():
    """The values come from a formula, so that no generator has to stay as it is."""
    numbers = np.arange(3 * 2 * 6 * 7 * 7).reshape(3, 2, 6, 7, 7)
    image = np.sin(numbers**2 % 1009).astype("f4") * 2
    label = np.where(numbers[:, :1] ** 2 % 23 < 6, numbers[:, :1] // 3 % 4 - 1, 0).astype("i2")
    affine = np.diag([*SPACING, 1])[[2, 1, 0, 3]]
    return image, label, affine


def run(name, route):
    """Returns the draw, if the route shows one, and some voxels of each result."""
    pipe, twin = (Pipeline(RECIPES[name], seed=SEED) for _ in range(2))
    image, label, affine = make_batch()
    batch, draw = {"image": image, "label": label}, None
    volumes = {key: [Volume(sample, affine) for sample in x] for key, x in batch.items()}
    if route == "loader":
        cases = [{key: x[n] for key, x in volumes.items()} for n in range(3)]
        loader = PatchLoader(cases, pipe, 3, device="cpu", patches_per_case=2)
        loader.set_epoch(EPOCH)
        *_, result = loader
    elif route == "ids":
        draw, result = (f(volumes, ids=IDS, epoch=EPOCH) for f in (twin.draw, pipe))
    else:
        given = volumes if name in ("anatomical", "Reorient", "CropToContent") else batch
        for _ in range(7):  # later calls are drawn ahead
            draw, result = (f(given, spacing=SPACING) for f in (twin.draw, pipe))
    return draw, {f"{name}/{route}/{key}": some_voxels(value) for key, value in result.items()}


def some_voxels(value):
    if isinstance(value, Volume):
        return np.append(some_voxels(value.data), value.affine.astype("f4"))
    if isinstance(value, list | tuple):
        return np.concatenate([some_voxels(item) for item in value])
    return np.append(value.shape, value.ravel()[::5]).astype("f4")


def assert_same_draw(draw, record):
    expected = Draw.from_json(json.dumps(record))
    assert [name for name, _ in draw.steps] == [name for name, _ in expected.steps]
    for (_, values), (_, old) in zip(draw.steps, expected.steps, strict=True):
        assert values.keys() == old.keys()
        for key, value in values.items():
            if value.dtype.kind == "f":  # logarithms and cosines may differ in their last bit
                np.testing.assert_allclose(value, old[key], rtol=1e-13)
            else:
                np.testing.assert_array_equal(value, old[key])


def test_every_step_has_a_recipe():
    others = {"Choice", "Normal", "Split", "Uniform", "find_foreground"}
    assert set(STEPS) == set(T.__all__) - others


@pytest.mark.parametrize("name", RECIPES)
def test_a_seed_gives_the_recorded_draws_and_results(name):
    draws, results = json.loads(DRAWS.read_text()), np.load(RESULTS)
    for route in ROUTES:
        draw, got = run(name, route)
        if draw:
            assert_same_draw(draw, draws[f"{name}/{route}"])
        assert set(got) == {key for key in results if key.startswith(f"{name}/{route}/")}
        for key, voxels in got.items():
            np.testing.assert_allclose(voxels, results[key], atol=5e-5, err_msg=key)


def test_a_released_pickle_loads_and_carries_on():
    """It holds a pipeline of every step that has been called twice, its next draw, and a Volume."""
    pipe, draw, volume = pickle.loads(PICKLE.read_bytes())
    assert all(step == STEPS[type(step).__name__] for step in pipe.steps) and len(pipe.steps) == 27
    image, label, affine = make_batch()
    np.testing.assert_array_equal(volume.affine, affine)
    assert Pipeline([T.RandomFlip()])(volume).spacing == SPACING
    batch = {"image": image, "label": label}
    assert_same_draw(pipe.draw(batch, spacing=SPACING), json.loads(draw.to_json()))


def record():
    draws = json.loads(DRAWS.read_text()) if DRAWS.exists() else {}
    results = dict(np.load(RESULTS)) if RESULTS.exists() else {}
    for name in RECIPES:
        for route in ROUTES:
            draw, got = run(name, route)
            results = got | results
            if draw:
                draws.setdefault(f"{name}/{route}", json.loads(draw.to_json()))
    lines = (f"{json.dumps(key)}: {json.dumps(draws[key])}" for key in sorted(draws))
    DRAWS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(RESULTS, **dict(sorted(results.items())))


if __name__ == "__main__":
    record()
