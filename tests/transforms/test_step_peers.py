"""Steps beside TorchIO, MONAI and batchgeneratorsv2, which are handed the values that we drew."""

import numpy as np
import pytest
import scipy.spatial.transform

from rpp3d import Pipeline
from rpp3d import transforms as T

from support import needs

SHAPES = [(2, 12, 12, 12), (2, 9, 14, 11)]
shapes = pytest.mark.parametrize("shape", SHAPES, ids=["cube", "uneven"])


@pytest.fixture
def torch():
    return needs.module("torch")


def run(step, shape, seed=0, key="image", x=None):
    """A sample, what the step drew for its first channel, and its result."""
    x = np.random.default_rng(seed).random(shape, "f4") if x is None else x
    pipe, batch = Pipeline([step], seed=seed), {key: x}
    draw = pipe.draw(batch)
    return (
        x,
        {name: values[0] for name, values in draw.steps[0][1].items()},
        pipe.apply(draw, batch),
    )


def assert_close(got, expected):
    expected = np.asarray(expected)
    np.testing.assert_allclose(got, expected, 0, 1e-4 * np.ptp(expected))


def by_torchio(name, x, params, **arguments):
    tio, torch = needs.module("torchio"), needs.module("torch")
    kind = tio.LabelMap if name == "LabelsToImage" else tio.ScalarImage
    batch = tio.SubjectsBatch.from_subjects([tio.Subject(x=kind(torch.tensor(x)))])
    images = getattr(tio, name)(**arguments).apply_transform(batch, params).images
    return images.get("image_from_labels", images["x"]).data[0]


def by_batchgenerators(path, x, params, *arguments):
    module, _, name = f"batchgeneratorsv2.transforms.{path}".rpartition(".")
    transform = getattr(needs.module(module), name)(*arguments)
    params = transform.get_parameters(image=x) if params is None else params
    return transform._apply_to_image(needs.module("torch").tensor(x), **params)


@shapes
def test_spike(shape):
    x, v, got = run(T.Spike((1, 3), 3), shape)
    params = {"positions": v["position"][0].tolist(), "intensity": v["intensity"][0]}
    assert_close(got["image"], by_torchio("Spike", x, params, intensity=1))


@shapes
@pytest.mark.parametrize(("axes", "restore"), [("D", 0), ("H", 0.02), ("W", 0.4)])
def test_ghosting(shape, axes, restore):
    x, _, got = run(T.Ghosting(0.7, 4, axes=axes, restore=restore), shape)
    params = {"num_ghosts": 4, "axis": "DHW".index(axes), "intensity": 0.7, "restore": restore}
    assert_close(got["image"], by_torchio("Ghosting", x, params, intensity=1))


def test_motion():
    """TorchIO turns coordinates that run from −1 to 1, so only a cube is turned rigidly there."""
    x, v, got = run(T.Motion(shift=(-2, 2)), SHAPES[0])
    turns = scipy.spatial.transform.Rotation
    reversed_axes = turns.from_euler("xyz", v["degrees"][0], degrees=True).as_matrix()[
        :, ::-1, ::-1
    ]
    degrees = turns.from_matrix(reversed_axes).as_euler("xyz", degrees=True).tolist()
    shifts = (v["shift"][0, :, ::-1] * 12 / 11).tolist()
    moves = [{"degrees": a, "translation": b} for a, b in zip(degrees, shifts, strict=True)]
    assert_close(got["image"], by_torchio("Motion", x, {"transforms": moves}))


def test_labels_to_image():
    label = np.random.default_rng(0).choice([0, 3, 41, 2035], (1, 6, 7, 8))
    tissues = [{"labels": [3, 41]}, {"labels": 0, "mean": 0}, {"labels": 2035}]
    _, v, got = run(T.LabelsToImage(std=0, tissues=tissues), None, key="label", x=label)
    params = {
        "means": dict(zip([3, 41, 0, 2035], v["mean"][[0, 0, 1, 2]], strict=True)),
        "stds": {},
    }
    assert_close(got["image"], by_torchio("LabelsToImage", label, params))


@shapes
@pytest.mark.parametrize("alpha", [0, 0.35, 0.8])
def test_gibbs(shape, alpha):
    x, _, got = run(T.Gibbs(alpha), shape)
    assert_close(got["image"], needs.module("monai.transforms").GibbsNoise(alpha)(x))


def test_histogram_shift():
    x, v, got = run(T.HistogramShift(6), (1, 5, 6, 7))
    peer = needs.module("monai.transforms").RandHistogramShift(6, prob=1)
    peer.randomize()
    peer.floating_control_points = v["heights"][0]
    assert_close(got["image"], peer(x, randomize=False))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing(torch, name):
    x = np.random.default_rng(0).random((5, 2, 6, 7, 8), "f4")
    pipe = Pipeline([getattr(T, name)()], seed=1)
    v = (draw := pipe.draw(x)).steps[0][1]
    peer, got = getattr(needs.module("monai.transforms"), name)(5), pipe.apply(draw, x)
    for n in range(5):  # MONAI has one corner for the batch
        corner = v["start"][n].tolist() if name == "CutMix" else []
        peer._params = torch.tensor(v["share"]), v["order"].argsort(), corner
        assert_close(got[n], peer.apply(torch.tensor(x))[n])


@shapes
@pytest.mark.parametrize("size", [2, 3, 6, 7])
def test_median(shape, size):
    x, _, got = run(T.Median(size), shape)
    expected = by_batchgenerators("noise.median_filter.MedianFilterTransform", x, None, size)
    np.testing.assert_array_equal(got["image"], expected)


@shapes
def test_sharpen(shape):
    x, _, got = run(T.Sharpen(0.6), shape)
    assert_close(
        got["image"], by_batchgenerators("noise.sharpen.SharpeningTransform", x, None, 0.6)
    )


@shapes
def test_cutout_with_each_boxs_mean(torch, shape):
    x, v, got = run(T.Cutout((3, 8), 4, fill="mean"), shape)
    boxes = list(zip(v["start"][0], v["start"][0] + v["size"][0], strict=True))
    params = {"apply_channel": [True] * 2, "rectangles": [boxes] * 2}
    path = "noise.blank_rectangle.BlankRectangleTransform"
    assert_close(got["image"], by_batchgenerators(path, x, params, 3, torch.mean, 4))


@pytest.mark.parametrize("centre", [-0.5, 0.3, 1.5])
@pytest.mark.parametrize(
    ("path", "arguments", "step", "strength"),
    [
        (
            "brightness_gradient.BrightnessGradientAdditiveTransform",
            (-3, True, False),
            T.Shift(-3),
            1,
        ),
        ("local_gamma.LocalGammaTransform", (0.05,), T.Gamma(0.05), 1),
        ("local_gamma.LocalGammaTransform", (4,), T.Gamma(4), 1),
        (
            "local_smoothing.LocalSmoothingTransform",
            (0.7, 1.2),
            T.GaussianBlur(1.2, truncate=4, border="symmetric"),
            0.7,
        ),
    ],
    ids=["gradient", "low-gamma", "high-gamma", "smoothing"],
)
def test_local(path, arguments, step, strength, centre):
    shape, sigma = (2, 24, 30, 36), 6
    shares = {axis: sigma / n for axis, n in zip("DHW", shape[1:], strict=True)}
    x, _, got = run(T.Local(step, shares, centre, strength=strength), shape)
    assert_close(
        got["image"], by_batchgenerators(f"local.{path}", x, None, sigma, centre, *arguments)
    )


@pytest.mark.parametrize("seed", range(6))
def test_morphology_of_one_hot_channels(seed):
    peer = needs.module("batchgeneratorsv2.transforms.nnunet.random_binary_operator")
    label = (
        np.random.default_rng(seed).integers(0, 5, (4, 5, 8)).repeat(5, 0).repeat(5, 1).repeat(5, 2)
    )
    masks = label == np.arange(1, 4).reshape(-1, 1, 1, 1)
    # The peer's ball is worked out in floats, which rounding can dent where its side is odd.
    radius = T.Choice([1, 1.6, 2, 2.7, 3.9, 4])
    _, v, got = run(T.RandomMorphology(radius), None, seed, "label", masks)
    order, names = v["order"].argsort(), ["dilation", "erosion", "closing", "opening"]
    params = {"apply_to_channels": order, "strel_size": v["radius"][order]}
    params["operators"] = [getattr(peer, f"binary_{names[n]}_torch") for n in v["operation"][order]]
    path = "nnunet.random_binary_operator.ApplyRandomBinaryOperatorTransform"
    expected = by_batchgenerators(path, masks.astype("f4"), params, [0, 1, 2])
    np.testing.assert_array_equal(got["label"], expected)
