"""Whole recipes from files, directly and through the loader, and what cannot be converted."""

import json
import pickle
import re

import numpy as np
import pytest

import rpp3d
from rpp3d import io
from rpp3d.data import PatchLoader
from rpp3d.errors import ArgumentError

from support import needs
from support.loading import host
from support.monai_recipes import (
    KEYS,
    MODES,
    M,
    assert_agree,
    convert,
    oblique,
    scan,
    tensors,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def preparation(**loading):
    return [
        M.LoadImaged(KEYS, **loading),
        M.EnsureChannelFirstd(KEYS),
        M.ScaleIntensityRanged("image", -57, 164, 0, 1, clip=True),
        M.CropForegroundd(KEYS, "label", margin=2),
        M.Orientationd(KEYS, "RAS"),
        M.Spacingd(KEYS, (1.5, 1.5, 2), mode=MODES),
        M.NormalizeIntensityd("image", nonzero=True),
        M.EnsureTyped(KEYS),
    ]


def augmentation():
    return [
        M.SpatialPadd(KEYS, (8, 8, 16)),
        M.RandCropByPosNegLabeld(KEYS, "label", (8, 8, 16), num_samples=3, image_key="image"),
        M.RandFlipd(KEYS, 0.5, 0),
        M.RandRotate90d(KEYS, 0.5),
        M.RandAffined(KEYS, prob=0.5, rotate_range=0.3, mode=MODES),
        M.RandZoomd(KEYS, 0.5, mode=("trilinear", "nearest")),
        M.Rand3DElasticd(KEYS, (1, 2), (5, 9), prob=0.5, mode=MODES),
        M.RandGaussianSmoothd("image", prob=0.5),
        M.RandShiftIntensityd("image", 0.1, prob=0.5),
    ]


def read(paths):
    return {key: io.read(path, label=key == "label") for key, path in paths.items()}


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "loading", [{}, {"as_closest_canonical": True}], ids=["plain", "canonical"]
)
def test_a_validation_recipe_gives_monais_scan(tmp_path, channels, loading):
    paths = write(tmp_path, scan((25, 21, 14), channels))
    pipe, expected = convert(*preparation(**loading)), M.Compose(preparation(**loading))(paths)
    assert_agree(pipe(read(paths)), expected, ties=2e-3)
    assert_agree(from_paths := pipe(paths), expected, ties=2e-3)
    assert type(from_paths["image"]) is type(expected["image"])
    (batch,) = PatchLoader([paths], pipe, 1, device="cpu")
    loaded = {key: rpp3d.Volume(batch[key][0]) for key in KEYS}
    assert_agree(loaded, expected, has_affine=False, ties=2e-3)


def test_a_real_scan():
    folder = needs.shared_data() / "ct"
    paths = {key: str(folder / f"{key}.nii.gz") for key in KEYS}
    steps = preparation()[:6]
    assert_agree(convert(*steps)(read(paths)), M.Compose(steps)(paths))


def test_a_training_recipe_through_the_loader_and_a_pickle(tmp_path, where):
    cases = [
        write(tmp_path, scan(shape, 1), affine, str(shape))
        for shape, affine in (((25, 21, 14), oblique()), ((20, 30, 40), np.diag([1, -1, 1, 1])))
    ]
    pipe = convert(*preparation(), *augmentation())
    twin = pickle.loads(pickle.dumps(pipe))
    options = {"patches_per_case": twin.num_samples, "shuffle": False, **where}
    (batch,) = PatchLoader(cases, pipe, 6, **options)
    for n in range(6):
        for key, volume in twin(read(cases[n // 3]), ids=n, epoch=0).items():
            own = host(batch[key][n])
            assert np.isclose(own, volume.data, atol=1e-3).mean() > 0.998
            assert volume.data.dtype == own.dtype == "f4"


def test_the_manuals_loader_for_a_bundle_gives_monais_scan(tmp_path):
    page = (needs.ROOT / "docs" / "how-to" / "monai.md").read_text(encoding="utf-8")
    paths, compose = write(tmp_path, scan((25, 21, 14), 1)), M.Compose(preparation())
    train = {"dataset": {"data": [paths]}, "preprocessing": compose}
    bundle = needs.module("monai.bundle").ConfigParser({"device": "cpu", "train": train})
    bundle.update(json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]))
    (batch,) = bundle.get_parsed_content("train#dataloader")
    loaded = {key: rpp3d.Volume(batch[key][3].numpy()) for key in KEYS}
    assert_agree(loaded, compose(paths), has_affine=False, ties=2e-3)


def test_preparing_cropping_and_flipping_resample_once(tmp_path):
    steps = [*preparation()[:2], *preparation()[4:6], preparation()[2]]
    steps += [M.RandCropByPosNegLabeld(KEYS, "label", 4), *augmentation()[2:4]]
    text = convert(*steps).explain(write(tmp_path, scan(channels=1)))
    assert text.count("resample") == 2, text


def test_invert_goes_back_to_the_files_grid(tmp_path):
    paths, steps = write(tmp_path, scan((25, 21, 14))), preparation()
    pipe, given = convert(*steps[:2], steps[4], M.SpatialPadd(KEYS, 30)), read(paths)
    back = pipe.invert(draw := pipe.draw(given), pipe.apply(draw, given))
    np.testing.assert_array_equal(back["label"].data, given["label"].data)
    np.testing.assert_allclose(back["label"].affine, given["label"].affine, atol=1e-9)


def test_all_that_cannot_be_converted_is_named_at_once():
    with pytest.raises(ArgumentError) as refusal:
        convert(
            M.LoadImaged(KEYS),
            M.Lambdad("image", abs),
            M.Spacingd(KEYS, 1, mode=(3, "nearest")),
            M.Flipd("image"),
            M.ScaleIntensity(),
            M.CropForegroundd(KEYS, "image", select_fn=lambda x: x != 0),
            M.OneOf([M.GaussianSmoothd("image", 1, approx="sampled"), M.ShiftIntensityd("t2", 1)]),
            lambda sample: sample,
            needs.module("monai.apps.detection.transforms.dictionary").FlipBoxd(
                "image", "box", "image"
            ),
            M.Invertd("image", M.Compose([])),
        )
    for words in (
        "Lambdad: it has no equivalent",
        "Spacingd: mode=3",
        "Flipd: keys leaves out 'label'",
        "use ScaleIntensityd",
        "CropForegroundd: select_fn",
        "GaussianSmoothd: approx='sampled'",
        "ShiftIntensityd: keys holds 't2'",
        "<lambda>: it is not one of MONAI's own",
        "FlipBoxd: it has no equivalent, as it works on boxes",
        "convert the preprocessing, and call its invert",
    ):
        assert words in str(refusal.value)


def test_the_loader_takes_what_a_compose_without_files_took():
    steps = [M.EnsureChannelFirstd(KEYS, channel_dim=-1), *preparation()[4:6]]
    sample = tensors({key: np.moveaxis(own, 0, -1) for key, own in scan().items()})
    (batch,) = PatchLoader([sample], convert(*steps), 1, device="cpu")
    loaded = {key: rpp3d.Volume(batch[key][0]) for key in KEYS}
    assert_agree(loaded, M.Compose(steps)(sample), has_affine=False, ties=2e-3)


def test_invert_gives_a_tensor_in_the_order_of_its_loading(tmp_path):
    paths, steps = write(tmp_path, scan()), preparation()
    pipe = convert(*steps[:2], steps[4])
    out = pipe.apply(draw := pipe.draw(paths), paths)
    assert out["image"].meta["filename_or_obj"] == paths["image"]
    assert_agree(pipe.invert(draw, out), M.Compose(steps[:2])(paths))
    with pytest.raises(rpp3d.Error, match="expected a dictionary"):
        pipe.invert(draw, out["image"].as_tensor())


def test_floats_may_be_resampled_by_nearest_and_be_labels(tmp_path):
    paths = write(tmp_path, dict.fromkeys(KEYS, scan()["image"]))
    steps = [*preparation()[:2], M.Spacingd(KEYS, 1.37, mode="nearest")]
    assert_agree(convert(*steps)(paths), M.Compose(steps)(paths))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda: [M.ScaleIntensityd("image", dtype=np.uint8)], "follow it with CastToTyped"),
        (lambda: [M.OneOf([M.CastToTyped("image", np.int16), M.Identityd("image")])], "one dtype"),
        (lambda: [M.Flipd("image"), M.EnsureChannelFirstd("image")], "before the spatial"),
        (
            lambda: [
                M.ClassesToIndicesd("label", num_classes=2),
                M.MapLabelValued("label", [1], [0]),
                M.RandCropByLabelClassesd("label", "label", 2, indices_key="label_cls_indices"),
            ],
            "since the volumes last changed",
        ),
        (lambda: [M.LoadImaged("image")], "axes of .npy files"),
    ],
)
def test_what_would_differ_is_refused(steps, words):
    with pytest.raises(ArgumentError, match=words):
        convert(*steps())({"image": "scan.npy"})
