"""The nnU-Net preset against batchgeneratorsv2, which is given the values that were drawn."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy import stats

import rpp3d
from rpp3d import presets
from rpp3d import transforms as T

from support import needs

SHAPE, PATCH = (25, 30, 29), (20, 23, 22)
FLAT_SHAPE, FLAT_PATCH = (6, 33, 30), (6, 24, 27)
STEPS = "affine noise blur brightness contrast low_resolution inverted_gamma gamma mirror".split()  # noqa: SIM905
REGIONS, SCALES = [(1, 2, 3), (2, 3), 3], [(1, 1, 1), (1, 0.5, 0.5), (0.5, 0.25, 0.25)]
EXTRAS = {"mask_channels": [0, 2], "regions": REGIONS, "deep_supervision_scales": SCALES}


def volumes(count, shape=SHAPE, dtype=np.int16):
    """Three unlike channels, and blocks of labels, with −1 among them if the dtype has it."""
    rng = np.random.default_rng(0)
    image = rng.normal(size=(count, 3, *shape)) * np.reshape([1, 3, 0.5], (3, 1, 1, 1)) + 0.7
    blocks = rng.integers(max(np.iinfo(dtype).min, -1), 5, (count, 1, 9, 9, 9))
    label = blocks[(..., *np.ix_(*(np.arange(n) // 4 for n in shape)))]
    return {"image": image.astype(np.float32), "label": np.ascontiguousarray(label, dtype)}


def named(draw):
    return {name: values for name, (_, values) in zip(STEPS, draw.steps, strict=False)}


def draw_every_step(pipe, batch):
    def certain(step):
        if isinstance(step, T.RandomAffine):
            return dataclasses.replace(step, p_rotate=1, p_scale=1)
        return dataclasses.replace(step, p=1) if hasattr(step, "p_channel") else step

    return rpp3d.Pipeline([certain(step) for step in pipe.steps], seed=1).draw(batch)


def silenced(draw):
    """No two libraries make the same noise."""
    if noise := named(draw)["noise"]:
        noise["std"] = noise["std"] * 0
    return draw


def peer(module, name, *arguments, **options):
    found = needs.module(f"batchgeneratorsv2.transforms.{module}")
    return getattr(found, f"{name}Transform")(*arguments, **options)


def their_spatial(data, patch, degrees, scale):
    in_plane = patch == FLAT_PATCH
    spatial = peer(
        "spatial.spatial",
        "Spatial",
        patch[in_plane:],
        0,
        random_crop=False,
        p_rotation=float(degrees.any()),
        rotation=lambda image, dim: np.radians(degrees[0 if in_plane else dim]),
        p_scaling=float((scale != 1).any()),
        scaling=float(scale[-1]),
        p_synchronize_scaling_across_axes=1,
        border_mode_seg="constant",
        padding_value_seg=-1,
    )
    if not in_plane:
        return spatial(**data)
    flat = spatial(**peer("utils.pseudo2d", "Convert3DTo2D")(**data))
    return peer("utils.pseudo2d", "Convert2DTo3D")(**flat)


def their_intensity(name, drawn, patch):
    """A transform with nnU-Net's settings, which takes the drawn values in place of its own."""
    chosen = np.flatnonzero(drawn.get("channels", [True] * 3)).tolist()
    values = next(drawn[k] for k in ("sigma", "factor", "scale", "exponent") if k in drawn)[chosen]
    queue = (values[:, -1] if name == "low_resolution" else values).ravel().tolist()

    def given(*_, **__):
        return queue.pop(0)

    if name == "blur":
        return chosen, peer("noise.gaussian_blur", "GaussianBlur", given)
    if name == "brightness":
        return chosen, peer("intensity.brightness", "MultiplicativeBrightness", given, False)
    if name == "contrast":
        return chosen, peer("intensity.contrast", "Contrast", given, True, False)
    if name == "low_resolution":
        spared = (0,) if patch == FLAT_PATCH else None
        options = given, False, True, spared
        return chosen, peer("spatial.low_resolution", "SimulateLowResolution", *options)
    return chosen, peer("intensity.gamma", "Gamma", given, name == "inverted_gamma", False, 1, 1)


def theirs(batch, draw, n, patch, extras):
    """Sample n's image, and its label at each scale."""
    torch = needs.module("torch")
    drawn = {name: {k: v[n] for k, v in values.items()} for name, values in named(draw).items()}
    data = {
        "image": torch.tensor(batch["image"][n]),
        "segmentation": torch.tensor(batch["label"][n].astype(np.int16)),
    }
    data = their_spatial(data, patch, drawn["affine"]["degrees"], drawn["affine"]["scale"])
    for name in STEPS[2:-1]:
        if drawn[name].get("on"):
            chosen, step = their_intensity(name, drawn[name], patch)
            if chosen:
                data["image"][chosen] = step(image=data["image"][chosen])["image"]
    axes = np.flatnonzero(drawn["mirror"]["flags"]).tolist()
    data = peer("spatial.mirroring", "Mirror", (0, 1, 2)).apply(data, axes=axes)
    data = peer("utils.nnunet_masking", "MaskImage", extras.get("mask_channels", []))(**data)
    data = peer("utils.remove_label", "RemoveLabel", -1, 0)(**data)
    if "regions" in extras:
        data = peer("utils.seg_to_regions", "ConvertSegmentationToRegions", REGIONS)(**data)
    scales = extras.get("deep_supervision_scales", [1])
    data = peer("utils.deep_supervision_downsampling", "DownsampleSegForDS", scales)(**data)
    return data["image"].numpy(), [label.numpy() for label in data["segmentation"]]


def assert_matches(got, batch, draw, samples=None, patch=PATCH, extras=None):
    extras = extras or {}
    assert got["image"].dtype == np.float32
    for n in samples or range(len(batch["image"])):
        image, labels = theirs(batch, draw, n, patch, extras)
        for ours, channel in zip(got["image"][n], image, strict=True):
            np.testing.assert_allclose(ours, channel, rtol=0, atol=1e-4 * np.ptp(channel))
        pairs = zip(got.get("label_scales", [got["label"]]), labels, strict=True)
        for ours, label in [(got["label"], labels[0]), *pairs]:
            assert ours.dtype == (bool if "regions" in extras else batch["label"].dtype)
            assert ours[n].shape == label.shape
            assert (ours[n] == label).mean() >= 0.999


ALONE = ["crop", "rotation", "scale", *STEPS]


@functools.cache
def each_step_alone(shape, patch):
    """A batch whose samples each have one step."""
    pipe, batch = presets.nnunet(patch, crop="center"), volumes(len(ALONE), shape)
    draw, only = draw_every_step(pipe, batch), np.array(ALONE)
    drawn = named(draw)
    drawn["affine"]["degrees"][~np.isin(only, ["rotation", "affine"])] = 0
    drawn["affine"]["scale"][~np.isin(only, ["scale", "affine"])] = 1
    drawn["mirror"]["flags"] = np.outer(only == "mirror", [True, False, True])
    drawn["noise"]["std"][:] = 0.08
    for name in STEPS[1:-1]:
        drawn[name]["on"] = only == name
        if "channels" in drawn[name]:
            drawn[name]["channels"][:] = True, False, True
    return pipe.apply(draw, batch), batch, draw


@pytest.mark.parametrize("sizes", [(SHAPE, PATCH), (FLAT_SHAPE, FLAT_PATCH)], ids=["3d", "flat"])
@pytest.mark.parametrize("step", [step for step in ALONE if step != "noise"])
def test_each_step_alone(step, sizes):
    assert_matches(*each_step_alone(*sizes), [ALONE.index(step)], sizes[1])


def test_noise_has_the_same_distribution():
    (got, batch, draw), n = each_step_alone(SHAPE, PATCH), ALONE.index("noise")
    torch = needs.module("torch")
    added = (got["image"][n] - theirs(batch, draw, n, PATCH, {})[0]).reshape(3, -1)
    step = peer("intensity.gaussian_noise", "GaussianNoise", 0.08, synchronize_channels=True)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        expected = step(image=torch.zeros(added.shape))["image"].numpy()
    for ours, channel in zip(added, expected, strict=True):
        assert stats.ks_2samp(ours, channel).pvalue > 1e-3
    others = [np.roll(added[0], shift) for shift in (1, PATCH[2], PATCH[1] * PATCH[2])]
    assert abs(np.corrcoef([*added, *others]) - np.eye(6)).max() < 0.05


def test_every_step_at_once(target):
    pipe, batch = presets.nnunet(PATCH, crop="center", **EXTRAS), volumes(3)
    draw = rpp3d.Draw.from_json(silenced(draw_every_step(pipe, batch)).to_json())
    out = pipe.apply(draw, {key: target.put(value) for key, value in batch.items()})
    got = {key: target.get(out[key]) for key in batch}
    got["label_scales"] = target.get(list(out["label_scales"]))
    assert_matches(got, batch, draw, extras=EXTRAS)


@pytest.mark.parametrize(
    ("dtype", "shape", "patch", "extras"),
    [
        (np.int16, SHAPE, PATCH, {"mask_channels": [1]}),
        (np.int16, FLAT_SHAPE, FLAT_PATCH, {"deep_supervision_scales": SCALES}),
        (np.int16, (17, 30, 19), PATCH, {"mask_channels": [1]}),
        (np.uint8, SHAPE, PATCH, {"mask_channels": [1], "deep_supervision_scales": SCALES}),
        (np.uint16, (17, 30, 19), PATCH, EXTRAS),
    ],
    ids=["usual", "flat", "smaller than the patch", "uint8", "uint16"],
)
def test_draws_as_they_come(dtype, shape, patch, extras):
    pipe, batch = presets.nnunet(patch, crop="center", seed=0, **extras), volumes(2, shape, dtype)
    for epoch in range(6):
        draw = silenced(pipe.draw(batch, ids=[0, 1], epoch=epoch))
        assert_matches(pipe.apply(draw, batch), batch, draw, patch=patch, extras=extras)
    assert all(np.array_equal(batch[key], x) for key, x in volumes(2, shape, dtype).items())


def test_foreground_crop_is_the_centre_crop_of_the_loaders_larger_patch():
    pipe, batch = presets.nnunet(PATCH, mask_channels=[1]), volumes(3, (30, 35, 33))
    draw = draw_every_step(pipe, batch)
    loaded, margin = {}, 20
    for key, fill in (("image", 0), ("label", -1)):
        padded = np.pad(batch[key], [(0, 0)] * 2 + [(margin, margin)] * 3, constant_values=fill)
        boxes = [
            (..., *map(slice, at, at + PATCH + 2 * margin)) for at in draw.steps[0][1]["start"]
        ]
        loaded[key] = np.stack([x[box] for x, box in zip(padded, boxes, strict=True)])
    rest = silenced(dataclasses.replace(draw, steps=draw.steps[1:]))
    assert_matches(pipe.apply(draw, batch), loaded, rest, extras={"mask_channels": [1]})
