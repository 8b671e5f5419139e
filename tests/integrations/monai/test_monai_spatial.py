"""Converted spatial transforms, against MONAI's own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d.data import PatchLoader

from support import needs
from support.monai_recipes import (
    KEYS,
    MODES,
    M,
    assert_agree,
    assert_same_distribution,
    convert,
    many_draws,
    on_target,
    scan,
    tensors,
    with_values,
)
from support.targets import open_target

SIZES = ("trilinear", "nearest")
FIXED = {
    "Orientationd": [{"axcodes": "RAS"}, {"axcodes": "SPL"}, {"as_closest_canonical": True}],
    "Spacingd": [
        {"pixdim": (1.5, 1.5, 2), "mode": MODES},
        {"pixdim": 0.7, "mode": MODES, "padding_mode": "zeros", "align_corners": True},
        {"pixdim": (1.3, -1), "mode": MODES, "padding_mode": "reflection", "scale_extent": True},
        {"pixdim": 1.2, "mode": MODES, "diagonal": True, "padding_mode": ("border", "zeros")},
        {"pixdim": 1.1, "mode": MODES, "min_pixdim": (0.8, 1, 1), "max_pixdim": (2, 2, 3)},
    ],
    "Flipd": [{}, {"spatial_axis": (0, -1)}],
    "Rotate90d": [{}, {"k": 3, "spatial_axes": (2, 0)}],
    "Rotated": [
        {"angle": (0.3, -0.2, 0.5), "mode": MODES},
        {"angle": (0.3, 0, 0.5), "mode": MODES, "keep_size": False, "padding_mode": "zeros"},
    ],
    "Affined": [
        {"rotate_params": (0.2, 0.4), "translate_params": (1.2, -2), "mode": MODES},
        {"shear_params": (0.1, 0.2, 0.1), "scale_params": 1.3, "spatial_size": (9, -1, 14)},
    ],
    "Resized": [
        {"spatial_size": (7, 25, -1)},
        {"spatial_size": (7, 25, 13), "mode": SIZES},
        {"spatial_size": 25, "size_mode": "longest", "mode": ("trilinear", "nearest-exact")},
        {"spatial_size": (20, 9, 8), "mode": SIZES, "align_corners": (True, None)},
    ],
    "Zoomd": [
        {"zoom": 1.3},
        {"zoom": (0.7, 1.2, 0.9), "mode": SIZES},
        {"zoom": 0.8, "mode": SIZES, "padding_mode": "constant", "value": 3},
        {"zoom": 1.27, "mode": SIZES, "keep_size": False, "align_corners": (True, None)},
    ],
    "SpatialCropd": [
        {"roi_center": (5, 16, 3), "roi_size": (4, 7, 9)},
        {"roi_start": (1, 2, 3), "roi_end": (9, 40, 7)},
    ],
    "CenterSpatialCropd": [{"roi_size": (6, 30, 4)}, {"roi_size": (-1, 7, 5)}],
    "CenterScaleCropd": [{"roi_scale": (0.5, 0.33, -1)}],
    "SpatialPadd": [
        {"spatial_size": (20, 4, 14)},
        {"spatial_size": (20, -1, 14), "method": "end", "mode": ("reflect", "constant")},
        {"spatial_size": 19, "mode": "edge"},
    ],
    "BorderPadd": [{"spatial_border": 2, "value": 5}, {"spatial_border": (1, 2, 0, 3, 2, 1)}],
    "DivisiblePadd": [{"k": 8}, {"k": (4, -1, 16), "mode": "wrap"}],
    "ResizeWithPadOrCropd": [{"spatial_size": (8, 23, 14)}, {"spatial_size": (20, 9, -1)}],
}


@pytest.mark.parametrize(
    ("name", "options"), [(name, own) for name, all_ in FIXED.items() for own in all_], ids=str
)
def test_a_fixed_transform_gives_monais_voxels_and_affine(name, options):
    transform = getattr(M, name)(KEYS, **options)
    expected = transform(tensors())
    expected["label"].affine = expected["image"].affine  # which align_corners may make differ
    assert_agree(convert(transform)(tensors()), expected, ties=2e-3)


@settings(max_examples=20)
@given(
    st.tuples(*[st.integers(2, 14)] * 3),
    st.tuples(*[st.sampled_from([0.415, 0.5, 0.91, 1, 1.5, 2, 3.16])] * 3),
    st.sampled_from(["RAS", "LPI", "ASL"]),
)
def test_any_size_and_spacing(shape, pixdim, codes):
    steps = M.Orientationd(KEYS, codes), M.Spacingd(KEYS, pixdim, mode=MODES)
    sample = tensors(scan(shape))
    got, expected = convert(*steps)(sample), M.Compose(steps)(sample)
    assert_agree(got, {"image": expected["image"]})


@pytest.mark.parametrize(
    "options", [{}, {"align_corners": True}, {"padding_mode": ("border", "zeros")}], ids=str
)
def test_labels_half_way_between_voxels_are_monais(target, options):
    sample = tensors(scan((40, 33, 26)))
    for tensor in sample.values():
        tensor.affine = np.diag([-3, 1, -1, 1.0])[[1, 2, 0, 3]]
    steps = [
        M.CenterSpatialCropd(KEYS, (37, 30, 26)),
        M.Orientationd(KEYS, "RAS"),
        M.Spacingd(KEYS, (0.5, 1.5, 1.5), mode=MODES, **options),
        M.Flipd(KEYS, 0),
        M.SpatialCropd(KEYS, roi_start=(7, 5, 11), roi_end=(40, 30, 90)),
    ]
    pipe, expected = convert(*steps), M.Compose(steps)(sample)
    assert_agree(pipe(on_target(target, sample)), expected, target.get)
    (batch,) = PatchLoader([on_target(open_target("numpy"), sample)], pipe, 1, device="cpu")
    np.testing.assert_array_equal(batch["label"][0], expected["label"])


CHAINS = {
    "prepare": lambda: [
        M.CenterSpatialCropd(KEYS, (12, 14, 9)),
        M.Orientationd(KEYS, "RAS"),
        M.Spacingd(KEYS, (1.1, 0.7, 1.5), mode=MODES),
        M.SpatialPadd(KEYS, (16, 16, 16)),
        M.Rotate90d(KEYS),
    ],
    "two resamples": lambda: [
        M.Spacingd(KEYS, 1.4, mode=MODES),
        M.Rotated(KEYS, (0.3, 0, 0.1), mode=MODES),
        M.CenterSpatialCropd(KEYS, 8),
        M.Affined(KEYS, 0.4, mode=MODES, padding_mode="zeros"),
    ],
    "tables": lambda: [M.Flipd(KEYS, 1), M.Resized(KEYS, (9, 22, 7)), M.Zoomd(KEYS, 0.8)],
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_on_every_device(target, name):
    got = convert(*CHAINS[name]())(on_target(target, tensors()))
    assert_agree(got, M.Compose(CHAINS[name]())(tensors()), target.get, ties=2e-3)


GRID = {"rotate_range": (0.3, (0.1, 0.4), 0.2), "shear_range": [0.1] * 6, "mode": MODES}
GRID |= {"translate_range": (2, 1, 3), "scale_range": (0.2, 0.1)}


def grid_values(own):
    names = "rotate", "shear", "translate", "scale"
    values = {name: getattr(own.rand_affine_grid, f"{name}_params") for name in names}
    return values | {"scale": np.subtract(values["scale"], 1)}


def box_values(own):
    start, stop = np.array([(part.start, part.stop) for part in own._slices[-3:]]).T
    return {"start": start, "size": stop - start}


# The arguments of each transform, and how to read the values that it drew last.
RANDOM = {
    "RandAxisFlipd": ({}, lambda t: {"flags": np.arange(3) == t.flipper._axis}),
    "RandRotate90d": ({"spatial_axes": (1, 2)}, lambda t: {"k": t._rand_k}),
    "RandRotated": (
        {"range_x": 0.3, "range_z": (0.1, 0.5), "mode": MODES},
        lambda t: {"rotate": [t.rand_rotate.x, t.rand_rotate.y, t.rand_rotate.z]},
    ),
    "RandZoomd": (
        {"min_zoom": (0.7, 0.9), "max_zoom": (1.3, 1.2), "mode": SIZES},
        lambda t: {"zoom": t.rand_zoom._zoom},
    ),
    "RandAffined": (GRID | {"spatial_size": (9, 20, -1)}, lambda t: grid_values(t.rand_affine)),
    "RandSpatialCropd": (
        {"roi_size": (4, 5, 6), "max_roi_size": (9, 12, 11), "random_size": True},
        lambda t: box_values(t.cropper),
    ),
    "RandScaleCropd": ({"roi_scale": 0.6}, lambda t: box_values(t.cropper)),
}


def make(name):
    chance = {} if "Crop" in name else {"prob": 1}
    transform = getattr(M, name)(KEYS, **RANDOM[name][0], **chance)
    if name == "RandAffined":  # which would draw values for each key that it does not use
        transform.rand_affine.randomize = lambda: setattr(transform.rand_affine, "_do_transform", 1)
    return transform


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_gives_monais_result_for_its_values(name):
    pipe = convert(transform := make(name))
    for _ in range(3):
        expected = transform(tensors())
        draw = with_values(pipe.draw(tensors()), **RANDOM[name][1](transform))
        assert_agree(pipe.apply(draw, tensors()), expected, ties=2e-3)


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_has_monais_distributions(name):
    transform, sample, theirs = make(name), tensors(scan(channels=1)), []
    ours = many_draws(convert(transform), scan(channels=1))
    for _ in range(120):
        transform(sample)
        theirs.append(RANDOM[name][1](transform))
    for key in theirs[0]:
        assert_same_distribution(ours[key], [own[key] for own in theirs])


def test_chances_and_one_of():
    flips = [M.RandFlipd(KEYS, 0.3, 0), M.Compose([M.Flipd(KEYS, 1), M.Flipd(KEYS, 2)])]
    pipe = convert(M.OneOf([*flips, M.Identityd(KEYS)], (2, 1, 1)))
    x = np.arange(8, dtype="f4").reshape(1, 1, 2, 2, 2).repeat(2000, 0)
    corners = pipe({"image": x, "label": x})["image"][:, 0, 0, 0, 0]
    shares = [np.mean(corners == value) for value in (4, 3, 0)]
    np.testing.assert_allclose(shares, (0.15, 0.25, 0.6), atol=0.03)


def test_an_affine_that_is_not_drawn_still_crops():
    transform = M.RandAffined(KEYS, (8, 20, 6), 0, **GRID)
    assert_agree(convert(transform)(tensors()), transform(tensors()), ties=0.5)


def test_elastic_fields_are_as_large_and_as_smooth_as_monais(target):
    """An image of its own indices shows the field."""
    shape = (24, 26, 28)
    ramps = {"image": np.indices(shape, "f4")}
    transform = M.Rand3DElasticd("image", (1.5, 1.5), (30, 30), prob=1, padding_mode="border")
    pipe, inner = convert(transform), np.s_[:, 5:-5, 5:-5, 5:-5]
    ours = [target.get(pipe({"image": target.put(ramps["image"])})["image"]) for _ in range(4)]
    theirs = [transform(tensors(ramps))["image"].numpy() for _ in range(4)]
    found = []
    for results in (ours, theirs):
        fields = np.array([(own - ramps["image"])[inner] for own in results])
        found.append([fields.std(), *(np.diff(fields, axis=a).std() for a in (2, 3, 4))])
        assert abs(fields.mean()) < 0.3
    np.testing.assert_allclose(*found, rtol=0.1)


def test_an_elastic_step_gives_monais_result_for_the_same_noise(monkeypatch):
    torch, alone_ops = needs.module("torch"), needs.module("rpp3d.program.alone_ops")
    transform = M.Rand3DElasticd(KEYS, (1, 2), (10, 20), (12, 14, 9), 1, **GRID)
    expected, own = transform(tensors()), transform.rand_3d_elastic

    def their_noise(field, keys, matrices):
        field.value[0] = torch.tensor(np.einsum("ab,b...->a...", matrices[0], own.rand_offset))

    monkeypatch.setattr(alone_ops, "uniform_field", their_noise)
    pipe, values = convert(transform), {"sigma": own.sigma, "magnitude": own.magnitude}
    draw = with_values(pipe.draw(tensors()), **grid_values(own), **values)
    assert_agree(pipe.apply(draw, tensors()), expected, ties=2e-3)
