"""The preset for DA5 against the transforms that nnU-Net makes for it, and the other recipes."""

import collections

import numpy as np
import pytest
from scipy import stats

from rpp3d import Pipeline, presets
from rpp3d import transforms as T

from support import needs
from support.replay import flat, replay

COUNT, PATCH = 3000, (12, 30, 30)


def their_steps():
    """nnU-Net's transforms in order, each with its chance."""
    path = "nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5"
    turn = (-np.pi / 6, np.pi / 6)
    recipe = needs.module(path).nnUNetTrainerDA5.get_training_transforms(
        PATCH, turn, None, (0, 1, 2), False
    )
    for step in recipe.transforms[:-1]:
        for one in (choices := getattr(step, "list_of_transforms", [step])):
            yield (
                getattr(one, "transform", one),
                getattr(one, "apply_probability", 1) / len(choices),
            )


def test_da5_draws_as_nnunet_does():
    torch, pipe = needs.module("torch"), presets.nnunet_da5(PATCH, crop="center", seed=0)
    drawn = pipe.draw(np.broadcast_to(np.float32(0), (COUNT, 1, *PATCH))).steps
    ours = [(name, v) for name, v in drawn if name not in ("OneOf", "RemapLabels")]
    np.random.seed(0), torch.manual_seed(0)
    image, found = torch.zeros(1, *PATCH), collections.defaultdict(list)
    for (name, v), (theirs, chance) in zip(ours, their_steps(), strict=True):
        rate = (v["on"] & v["channels"][:, 0] if "channels" in v else v["on"]).mean()
        assert abs(rate - chance * getattr(theirs, "p_per_channel", 1)) < 0.025, name
        found[name].append((v, [theirs.get_parameters(image=image) for _ in range(600)]))

    def alike(name, mine, theirs, number=0):
        v, params = found[name][number]
        expected = [x for own in params for x in np.ravel(theirs(own)).tolist()]
        assert stats.ks_2samp(np.ravel(mine(v)), expected).pvalue > 1e-4, name

    def boxes(own):
        return np.diff(np.reshape(own["rectangles"][0], (-1, 2, 3)), axis=1)[:, 0]

    def windows(own):
        return [kernel for kernel in own["kernels"] if kernel is not None]

    alike("Median", lambda v: v["size"][..., 0], lambda own: own["filter_sizes"])
    alike("Sharpen", lambda v: v["strength"], lambda own: own["strengths"])
    alike("Shift", lambda v: v["offset"], lambda own: [] if own["shift"] is None else own["shift"])
    alike(
        "Cutout",
        lambda v: v["size"].any(-1).sum(-1),
        lambda own: [len(boxes(own))] * own["apply_channel"][0],
    )
    for axis in range(3):
        alike(
            "Cutout", lambda v, a=axis: v["size"][:, 0, 0, a], lambda own, a=axis: boxes(own)[:, a]
        )
    alike("Local", lambda v: v["0_exponent"], lambda own: [g for g in own["gammas"] if g], 1)
    step = next(step for step in pipe.steps if isinstance(step, T.Local))
    gradients = Pipeline([T.Local(step.step, step.sigma, step.centre)], seed=0)(
        np.zeros((600, 1, *PATCH), "f4")
    )
    alike(
        "Local",
        lambda _: gradients.mean((1, 2, 3, 4)),
        lambda own: [w.mean() for w in windows(own)],
    )


def test_da5_runs_as_its_steps_do_in_numpy(target):
    pipe = presets.nnunet_da5(10, crop="center", seed=0)
    x = np.random.default_rng(0).normal(size=(40, 2, 13, 12, 14)).astype("f4")
    draw = pipe.draw(x)
    assert all(values for _, values in draw.steps)
    steps = Pipeline(pipe.steps[:-1])  # without the step on labels
    for n, name in enumerate(name for name, _ in draw.steps):
        if name == "GaussianBlur":  # whose radius is rounded otherwise than SciPy's
            draw.steps[n][1]["sigma"][:] = 1
        elif name == "Local" and "0_exponent" in draw.steps[n][1]:  # tiny powers amplify rounding
            draw.steps[n][1]["0_exponent"].clip(0.7, None, out=draw.steps[n][1]["0_exponent"])
    got = target.get(pipe.apply(draw, target.put(x)))
    cut = type(draw)(draw.shapes, draw.channels, None, draw.steps[: len(list(flat(steps.steps)))])
    np.testing.assert_allclose(got, replay(steps, cut, x), atol=5e-3)


@pytest.mark.parametrize("name", ["mri", "synthseg", "em"])
def test_a_preset_keeps_image_and_label_together(target, name, tmp_path):
    label = np.zeros((6, 1, 24, 40, 40), "u1")
    label[..., 4:20, 8:32, 6:20], label[..., 4:20, 8:32, 20:34] = 3, 9
    arguments = {
        "mri": {"voxel_size": 4},
        "synthseg": {"patch_size": (20, 32, 32), "swap_labels": [(3, 9)]},
        "em": {"patch_size": (16, 32, 32)},
    }
    getattr(presets, name)(**arguments[name], seed=0).save(tmp_path / "pipe.toml")
    batch = {"image": target.put(10.0 * label.astype("f4")), "label": target.put(label)}
    out = {k: target.get(v) for k, v in Pipeline.load(tmp_path / "pipe.toml")(batch).items()}
    assert set(np.unique(out["label"])) == {0, 3, 9} and out["image"].shape == out["label"].shape
    explained = []
    for image, own in zip(out["image"], out["label"], strict=True):
        within = sum(image[own == k].var() * (own == k).mean() for k in np.unique(own))
        explained.append(1 - within / image.var())
    assert np.median(explained) > 0.6
