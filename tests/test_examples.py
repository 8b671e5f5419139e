import importlib

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T

from support import needs

# Thick slices, with W running to the left.
AFFINE = [[0, 0, -1, 7], [0, 1, 0, -3], [3, 0, 0, 11], [0, 0, 0, 1]]


@pytest.fixture
def example(monkeypatch):
    needs.module("torch")
    monkeypatch.syspath_prepend(needs.ROOT / "examples")
    return importlib.import_module


def ball():
    d, h, w = np.ogrid[:20, :40, :45]
    return (3 * (d - 7)) ** 2 + (h - 16) ** 2 + (w - 28) ** 2 < 14**2


def test_a_segmentation_made_at_another_spacing_lies_on_the_anatomy(example):
    torch, label = needs.module("torch"), ball()
    scan = rpp3d.Volume(label.astype(np.float32), AFFINE)
    prepare = rpp3d.Pipeline([T.Resample((4, 2, 2))])
    got = example("predict").segment(lambda x: torch.cat([1 - x, x], 1), scan, prepare, 16).data[0]
    assert (got != label).sum() < 0.04 * label.sum()  # a shift by one voxel would make it 0.1


def test_from_files_to_a_saved_prediction(example, tmp_path, monkeypatch):
    nibabel = needs.module("nibabel")
    monkeypatch.chdir(tmp_path)
    for kind, data in (("images", ball().astype(np.float32)), ("labels", ball().astype(np.uint8))):
        (tmp_path / kind).mkdir()
        rpp3d.io.write(f"{kind}/a.nii.gz", rpp3d.Volume(data, AFFINE))
    for command in (
        "train_unet --data . --spacing 4 3 3 --patch 16 --width 2 --steps 2 --save model.pt",
        "predict model.pt images/a.nii.gz prediction.nii.gz",
    ):
        monkeypatch.setattr("sys.argv", [*command.split(), "--device", "cpu"])
        example(command.split()[0]).main()
    got, image = nibabel.load("prediction.nii.gz"), nibabel.load("images/a.nii.gz")
    assert (got.shape, got.get_data_dtype()) == (image.shape, np.uint8)
    assert (got.affine == image.affine).all()


def test_the_gallery_has_a_different_picture_for_each_step(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    label = (
        np.random.default_rng(0)
        .integers(0, 9, (7, 7, 7), "u1")
        .repeat(8, 0)
        .repeat(8, 1)
        .repeat(8, 2)
    )
    rpp3d.io.write("label.nii", rpp3d.Volume(label))
    rpp3d.io.write("image.nii", rpp3d.Volume(label + np.indices(label.shape, "f4").sum(0) / 50))
    monkeypatch.setattr("sys.argv", ["gallery", "image.nii", "label.nii", "gallery.png"])
    (gallery := example("gallery")).main()
    sheet = np.array(needs.module("PIL.Image").open("gallery.png"))
    tiles = (
        sheet.reshape(3, -1, 8, gallery.SIDE)[:, gallery.HEADER :].swapaxes(1, 2).reshape(24, -1)
    )
    assert len(np.unique(tiles, axis=0)) == 24
