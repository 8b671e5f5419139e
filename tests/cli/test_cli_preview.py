from pathlib import Path

import numpy as np
import pytest

from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.cli.main import main
from rpp3d.cli.preview import grey_window

from support import needs

JOB = "preview x.nii --labels y.nii --pipeline p.toml --copies 1 --backend cpu"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Pipeline([T.RandomFlip(p=1)]).save("p.toml")


def save(orientation=((0, 1), (1, 1), (2, 1))):
    """A cube of 64 mm, bright in a cube of 40 mm in its right, front and upper corner."""
    nibabel = needs.module("nibabel")
    voxels = np.zeros((64, 32, 16), np.int16)
    voxels[24:, 12:, 6:] = 1
    for name, array in (("x.nii", voxels * 100), ("y.nii", voxels.astype(np.uint8))):
        image = nibabel.Nifti1Image(array, np.diag([1.0, 2, 4, 1]))
        nibabel.save(image.as_reoriented(np.array(orientation)), name)


def sheet():
    assert main(JOB.split()) == 0
    return np.array(needs.module("PIL.Image").open("rpp3d-preview.png"), int)


def test_views_have_true_aspect_anatomical_orientation_and_outlines():
    save()
    picture = sheet()
    for top in (26, 288, 550):
        original, copy = (picture[top : top + 256, left : left + 256] for left in (6, 268))
        for view in (original, copy[::-1, ::-1]):
            assert (view[20:150, 20:150] == 255).all()
            assert not view[170:].any() and not view[:, 170:].any()
            outline = np.argwhere(np.ptp(view, axis=2) > 100)
            assert set(outline.max(axis=1)) == {159}


def test_the_files_order_of_axes_does_not_show():
    save()
    expected = sheet()
    save(((2, -1), (0, 1), (1, -1)))
    np.testing.assert_array_equal(sheet(), expected)


def test_grey_window():
    rng = np.random.default_rng(0)
    ct = rng.choice([-1000, 40, 900], (9, 9, 9), p=(0.5, 0.45, 0.05))
    assert grey_window(ct) == (-160, 240)
    even = rng.uniform(-1500, 1500, (30, 30, 30))
    even[0, 0, :3] = np.nan, np.inf, 1e9
    assert grey_window(even) == pytest.approx((-1485, 1485), abs=10)
    for value in (0, 1e30, np.nan):
        low, high = grey_window(np.full((2, 2, 2), value))
        assert low < high


@pytest.mark.parametrize("option", ["--channel 1", "--window 5 5", "--picture x.nii"])
def test_bad_options_leave_nothing(option, capsys):
    save()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(f"{JOB} {option}".split()) == 1
    assert option.split()[0] in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
