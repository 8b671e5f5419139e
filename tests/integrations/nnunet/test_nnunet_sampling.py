"""The trainer's patches and targets beside those of nnU-Net's own loader and transforms."""

import collections
import itertools
import types

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

from rpp3d import Pipeline
from rpp3d import transforms as T

from support import needs, nnunet
from support.nnunet import IGNORE, PLAIN, REGIONS, SHAPES


def both_loaders(trainer, steps_for=lambda preset: []):
    """nnU-Net's loader and ours, for training and then for validation."""
    trainer.use_patch_loader = False
    theirs = [own.data_loader for own in trainer.get_dataloaders()]
    trainer.use_patch_loader = True
    return zip(theirs, fused_loaders(trainer, steps_for), strict=True)


def fused_loaders(trainer, steps_for):
    """Our loaders, with `steps_for(preset)` in place of the preset's steps."""
    recipe = type(trainer)._recipe

    def pipeline(*settings):
        preset = recipe.pipeline(*settings)
        return Pipeline(steps_for(preset), **preset.options)

    trainer._recipe = types.SimpleNamespace(pipeline=pipeline)
    return trainer.get_dataloaders()


def cut_by_nnunet(loader, name, start):
    """The volumes of a box as nnU-Net's loader hands them to its transforms."""
    torch = needs.module("torch")
    cut = needs.module("acvl_utils.cropping_and_padding.bounding_boxes").crop_and_pad_nd
    image, label, previous, _ = loader._data.load_case(name)
    labels = np.concatenate([label[:], *([] if previous is None else [previous[:][None]])])
    box = np.stack([start, start + loader.patch_size], 1).tolist()
    volumes = cut(image[:], box, 0), cut(labels.astype("i2"), box, -1)
    return [torch.from_numpy(v[:, 0] if loader.patch_size_was_2d else v) for v in volumes]


def assert_alike(ours, theirs):
    """Two lists of whole numbers come from one distribution, and ours stay within its range."""
    assert min(theirs) <= min(ours) and max(ours) <= max(theirs)
    counts = [collections.Counter(own) for own in (ours, theirs)]
    table = [[own[value] for value in counts[0] | counts[1]] for own in counts]
    assert scipy.stats.chi2_contingency(table).pvalue > 1e-5


@pytest.mark.parametrize(
    ("configuration", "labels", "probabilistic"),
    [("3d_fullres", PLAIN, False), ("flat", IGNORE, False), ("2d", REGIONS, True)],
    ids=["plain", "ignore", "regions"],
)
def test_patches_lie_where_nnunets_do(root, find, configuration, labels, probabilistic):
    np.random.seed(0)
    trainer, count = find(configuration, labels), 300
    trainer.probabilistic_oversampling = probabilistic
    folder = root / "preprocessed" / nnunet.NAME / "cases"
    for theirs, ours in both_loaders(trainer):
        starts = collections.defaultdict(list)
        for batch in itertools.islice(ours, count):
            for n, (name, patch) in enumerate(zip(batch["keys"], batch["data"], strict=True)):
                starts[name, n].append(nnunet.start_of(patch, name))
        assert scipy.stats.chisquare(list(map(len, starts.values()))).pvalue > 1e-3
        assert len(starts) == len(SHAPES) * trainer.batch_size
        for (name, n), found in starts.items():
            where, forced = nnunet.locations(folder, name), theirs.get_do_oversample
            boxes = [theirs.get_bbox(SHAPES[name], forced(n), where)[0] for _ in range(3000)]
            for own, expected in zip(np.transpose(found), np.transpose(boxes), strict=True):
                assert_alike(own.tolist(), expected.tolist())


@pytest.mark.parametrize(
    ("configuration", "labels", "deep"),
    [
        ("3d_fullres", REGIONS, True),
        ("flat", PLAIN, False),
        ("2d", IGNORE, True),
        ("cascade", REGIONS, True),
    ],
    ids=["regions", "flat", "2d", "cascade"],
)
def test_batches_are_what_nnunets_own_transforms_give(find, device, configuration, labels, deep):
    """Both sides lose their random steps, which the presets' tests compare."""
    torch, trainer, settings = needs.module("torch"), find(configuration, labels, device), []
    trainer.enable_deep_supervision, configure = deep, trainer.get_training_transforms
    trainer.get_training_transforms = lambda *a, **k: settings.append((a, k)) or configure(*a, **k)
    training, validation = both_loaders(
        trainer, lambda preset: [step for step in preset.steps if not step._is_random]
    )
    np.testing.assert_equal(settings[0], settings[1])
    stock = nnunet.module("training.nnUNetTrainer.nnUNetTrainer").nnUNetTrainer
    fixed = training[0].transforms = stock.get_training_transforms(
        *settings[0][0], **settings[0][1]
    )
    dropped = ("Random", "Spatial", "Mirror", "Convert3D", "Convert2D")
    fixed.transforms = [t for t in fixed.transforms if not type(t).__name__.startswith(dropped)]
    for theirs, ours in (training, validation):
        for batch in itertools.islice(ours, 4):
            assert batch["data"].device.type == device.type
            for n, name in enumerate(batch["keys"]):
                image, label = cut_by_nnunet(theirs, name, nnunet.start_of(batch["data"][n], name))
                expected = theirs.transforms(image=image, segmentation=label)
                got = [own[n] for own in batch["target"]] if deep else batch["target"][n]
                wanted = expected["image"], expected["segmentation"]
                torch.testing.assert_close(
                    (batch["data"][n], got), wanted, rtol=0, atol=0, check_device=False
                )


@pytest.mark.parametrize("name", [nnunet.TRAINER, nnunet.DA5])
def test_a_cascade_is_corrupted_with_nnunets_settings(find, name):
    trainer = find("cascade", name=name)
    trainer.get_dataloaders()
    stock = trainer._replaces[-1].get_training_transforms(
        (16, 16, 16), (0, 0), None, None, False, is_cascaded=True, foreground_labels=[1, 2]
    )
    morph, drop = stock.transforms[-2:]
    assert trainer.pipeline.steps[-4:-2] == (
        T.RandomMorphology(
            morph.transform.strel_size,
            key="previous",
            p_mask=morph.transform.p_per_label,
            p=morph.apply_probability,
        ),
        T.DropComponent(
            drop.transform.dont_do_if_covers_more_than_x_percent,
            key="previous",
            p_mask=drop.transform.p_per_label,
            p=drop.apply_probability,
        ),
    )


@pytest.mark.parametrize("name", [nnunet.TRAINER, nnunet.DA5])
@pytest.mark.parametrize(("configuration", "degrees"), [("2d", 180), ("long", 15)])
def test_a_2d_patch_turns_within_its_slice_as_far_as_nnunets(find, name, configuration, degrees):
    trainer = find(configuration, name=name)
    assert next(trainer.get_dataloaders()[0])["data"].ndim == 4
    pipe = trainer.pipeline
    drawn = pipe.draw(dict.fromkeys(["image", "label"], np.zeros((2000, 2, 1, 2, 2), "i2")))
    turns = abs(drawn.steps[0][1]["degrees"])
    assert 0.95 * degrees < turns[:, 0].max() <= degrees and not turns[:, 1:].any()
    assert T.RandomFlip("HW") in pipe.steps


def test_a_wide_view_ends_where_nnunets_larger_patch_does(find):
    trainer, runs = find("flat"), []
    theirs = next(both_loaders(trainer))[0]
    size = theirs.patch_size
    for steps in ([], [T.RandomAffine(scale=2, fill={"label": -1})]):
        np.random.seed(0)
        loader = fused_loaders(trainer, lambda _, own=steps: own)[0]
        runs.append(list(itertools.islice(loader, 5)))
    for plain, wide in zip(*runs, strict=True):
        for name, cut, patch in zip(plain["keys"], plain["data"], wide["data"], strict=True):
            image = cut_by_nnunet(theirs, name, nnunet.start_of(cut, name))[0][1].numpy()
            expected = scipy.ndimage.affine_transform(
                image, np.diag([2, 2, 2]), (1 - size) / 2, order=1, mode="grid-constant"
            )
            np.testing.assert_allclose(patch[1], expected, atol=1e-5)
