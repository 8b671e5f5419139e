import gzip
import re
from pathlib import Path

import numpy as np
import pytest

from rpp3d import Volume, io
from rpp3d.cli.main import main

from support import needs
from support.data import assert_same_bits, noise


@pytest.fixture
def nibabel():
    return needs.module("nibabel")


def flip(source, target, *options):
    return main(["flip", str(source), str(target), *options])


def check_nifti(nibabel, source, target):
    assert flip(source, target, "--axes", "WD") == 0
    before = nibabel.load(source)
    after = type(before).from_bytes(nibabel.openers.ImageOpener(str(target)).read())
    np.testing.assert_array_equal(after.get_fdata(), np.flip(before.get_fdata(), (0, 2)))
    np.testing.assert_array_equal(after.affine, before.affine)
    assert after.get_data_dtype() == before.get_data_dtype()


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii"]
)
def test_flips_real_scans(nibabel, tmp_path, name):
    source = Path(nibabel.__file__).parent / "tests" / "data" / name
    check_nifti(nibabel, source, tmp_path / f"é {name.upper()}")


def test_flips_odd_nifti_files(nibabel, tmp_path):
    sources = list(needs.shared_data().glob("*/*.nii*"))
    assert sources
    for source in sources:
        check_nifti(nibabel, source, tmp_path / "out.nii.gz")


@pytest.mark.parametrize(("axes", "expected"), [("LR", (1,)), ("lr,SI", (0, 1)), ("AP", (2,))])
def test_flips_along_the_body(nibabel, tmp_path, axes, expected):
    x = noise((3, 4, 5), "i2")
    affine = np.array([[0, -2, 0, 1], [0, 0, 3, 2], [1, 0, 0, 3], [0, 0, 0, 1.0]])
    image = nibabel.Nifti1Image(x, affine)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    image.to_filename(tmp_path / "in.nii")
    assert flip(tmp_path / "in.nii", tmp_path / "out.nii", "--axes", axes) == 0
    after = nibabel.load(tmp_path / "out.nii")
    assert_same_bits(np.asarray(after.dataobj), np.flip(x, expected))
    assert after.header.extensions == image.header.extensions


@pytest.mark.parametrize(
    ("suffix", "package"), [(".nrrd", "nrrd"), (".tif", "tifffile"), (".mrc", "mrcfile")]
)
def test_flips_other_formats(tmp_path, suffix, package):
    needs.module(package)
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    volume = Volume(noise((2, 3, 4, 5), "i2"), np.diag([1, 2, 3, 1])[:, [2, 1, 0, 3]])
    io.write(source, volume)
    assert flip(source, target, "--axes", "LR") == 0
    assert_same_bits(io.read(target).data, np.flip(volume.data, 3))
    io.check_same_grid(volume, target)


def test_flips_npy(tmp_path):
    x = np.asfortranarray(noise((4, 5, 6, 3), ">i2"))
    np.save(tmp_path / "in.npy", x)
    assert flip(tmp_path / "in.npy", tmp_path / "OUT.NPY", "--axes", "W", "--layout", "NDHWC") == 0
    assert_same_bits(np.load(tmp_path / "OUT.NPY"), np.flip(x, 2))


@pytest.mark.parametrize(
    ("source", "target", "axes", "message"),
    [
        ("none.npy", "out.npy", "W", "cannot read .*none.npy"),
        ("pickled.npy", "out.npy", "W", "cannot read .*pickled.npy"),
        ("cut.nii.gz", "out.nii", "W", "cannot read .*cut.nii.gz"),
        ("text.nii", "out.nii", "W", "cannot read .*text.nii"),
        ("in.npy", "in.npy", "W", "is the input"),
        ("in.npy", "out.nii", "W", "must be too"),
        ("in.npy", "out.png", "W", "must end in"),
        ("in.npy", "none/out.npy", "W", "does not exist"),
        ("in.npy", "out.npy", "X", "letters D, H, W"),
        ("in.npy", "out.npy", "LR", "does not say how the body lies"),
    ],
)
def test_bad_input_leaves_nothing(nibabel, tmp_path, capsys, source, target, axes, message):
    np.save(tmp_path / "in.npy", np.ones((2, 3, 4)))
    np.save(tmp_path / "pickled.npy", np.full((2, 3, 4), None))
    whole = nibabel.Nifti1Image(noise((20, 20, 20), "i2"), np.eye(4)).to_bytes()
    (tmp_path / "cut.nii.gz").write_bytes(gzip.compress(whole)[:9000])
    (tmp_path / "text.nii").write_text("not a scan")
    before = set(tmp_path.iterdir())
    assert flip(tmp_path / source, tmp_path / target, "--axes", axes) == 1
    assert re.search(message, capsys.readouterr().err)
    assert set(tmp_path.iterdir()) == before


def test_help_fits_on_a_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        main(["--help"])
    assert len(capsys.readouterr().out.splitlines()) <= 24


def test_info_gives_a_fix_for_each_back_end_that_does_not_work():
    lines = needs.python("-m", "rpp3d", "info").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["hip", "cuda", "cpu"]
    assert all("works:" in line or "Fix:" in line for line in lines)
    assert "works:" in lines[2]


def test_demo(nibabel, tmp_path):
    assert "equal to numpy.flip" in needs.python("-m", "rpp3d", "demo", cwd=tmp_path).stdout
    picture = np.array(needs.module("PIL.Image").open(tmp_path / "rpp3d-demo.png"), int)
    before, after = picture[24:288, :264], picture[312:, :264]
    assert np.abs(after - before[:, ::-1]).max() <= 1 < np.abs(after - before).mean()
