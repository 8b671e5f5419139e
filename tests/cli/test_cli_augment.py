import fcntl
import importlib.util
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from rpp3d import Draw, Pipeline
from rpp3d import transforms as T
from rpp3d.cli.main import main

from support import needs, targets

AFFINE = np.diag([-1.0, 2, 3, 1])
STEPS = [T.RandomCrop((4, 5, 6), foreground=0.5), T.RandomFlip()]
JOB = "augment in out --labels labels --pipeline p.toml --copies 2 --backend cpu"
# Each voxel holds its own index, so a result tells where it came from.
VOXELS = np.arange(7 * 8 * 9, dtype=np.int16).reshape(7, 8, 9)


def save(path, array=VOXELS):
    nibabel = needs.module("nibabel")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array.T, AFFINE), path)


def load(path):
    return np.asarray(needs.module("nibabel").load(path).dataobj).T


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def results(folder):
    return contents(f"{folder}/images"), contents(f"{folder}/labels")


def run(command=JOB):
    return main(command.split())


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Pipeline(STEPS, seed=7).save("p.toml")
    for name in ("a.nii.gz", "sub/é.nii"):
        save(f"in/{name}")
        save(f"labels/{name}", (VOXELS % 5).astype(np.uint8))
    Path("in/notes.txt").write_text("not a scan")


def test_copies_are_mirrored_boxes_that_their_draws_replay(capsys):
    assert run() == 0
    assert "4/4 copies" in capsys.readouterr().err
    seen = set()
    for name in ("a_aug000.nii.gz", "a_aug001.nii.gz", "sub/é_aug000.nii", "sub/é_aug001.nii"):
        image = load(f"out/images/{name}")
        start = np.unravel_index(image.min(), VOXELS.shape)
        box = VOXELS[tuple(slice(s, s + n) for s, n in zip(start, (4, 5, 6), strict=True))]
        mirrored = [axis for axis in range(3) if np.diff(image, axis=axis).max() < 0]
        np.testing.assert_array_equal(image, np.flip(box, mirrored))
        np.testing.assert_array_equal(load(f"out/labels/{name}"), image % 5)
        affine = needs.module("nibabel").load(f"out/images/{name}").affine
        np.testing.assert_allclose(affine[:, 3], AFFINE @ [*start[::-1], 1])
        draw = Draw.from_json(Path(f"out/images/{name.split('.')[0]}.draw.json").read_text())
        np.testing.assert_array_equal(Pipeline(STEPS).apply(draw, VOXELS), image)
        seen.add(image.tobytes())
    assert len(seen) > 2


def test_a_copy_depends_on_its_seed_name_and_number_alone():
    run()
    alone = "augment in/a.nii.gz {} --labels labels/a.nii.gz --pipeline p.toml --backend cpu"
    assert run(alone.format("one")) == run(alone.format("other --seed 8")) == 0
    assert contents("one/images").items() < contents("out/images").items()
    assert not contents("other/images").items() & contents("out/images").items()


def test_nnunet_channels_share_a_draw_and_keep_their_files():
    save("in/b_0000.nii")
    save("in/b_0001.nii", -VOXELS)
    save("labels/b.nii.gz", (VOXELS % 5).astype(np.uint8))
    assert run(JOB + " --format npy") == 0
    first, second = (np.load(f"out/images/b_aug001_000{n}.npy") for n in (0, 1))
    np.testing.assert_array_equal(second, -first)
    np.testing.assert_array_equal(np.load("out/labels/b_aug001.npy"), first % 5)


def test_a_preset_with_regions_and_a_foreground_crop_without_labels():
    assert run("augment in out --labels labels --preset brats --patch-size 4,5,6") == 0
    assert load("out/labels/a_aug000.nii.gz").shape == (3, 4, 5, 6)
    assert run(JOB.replace("out --labels labels", "bare") + " --copies 8") == 0
    assert not Path("bare/labels").exists()


def test_bad_files_are_listed_and_the_rest_done(capsys):
    for name in ("cut.nii", "grid.nii", "twin.nii", "twin.nii.gz", "unlabelled.nii"):
        save(f"in/{name}")
    for name in ("cut.nii", "twin.nii"):
        save(f"labels/{name}")
    save("labels/grid.nii", VOXELS[1:])
    os.truncate("in/cut.nii", 500)
    assert run() == 1
    listed = capsys.readouterr().err.split("5 of 7 inputs failed:\n")[1]
    for words in ("cut.nii: cannot read", "different grid", "share a name", "no label named"):
        assert words in listed
    assert len(contents("out/images")) == 8


KILLED = """
import os, signal, sys
from rpp3d.cli.main import main

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("labels/a_aug001.nii.gz"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
main(sys.argv[1:])
"""


def test_resumes_after_a_kill(capsys):
    run(JOB.replace("out", "whole"))
    needs.python("-c", KILLED, *JOB.split(), ok=False)
    assert list(Path("out").rglob(".partial-*"))
    kept = Path("out/images/a_aug000.nii.gz").stat()
    assert run() == 0
    assert "3 written on cpu, 1 kept" in capsys.readouterr().out
    assert contents("out") == contents("whole")
    assert Path("out/images/a_aug000.nii.gz").stat().st_mtime_ns == kept.st_mtime_ns
    Path("out/labels/a_aug000.nii.gz").unlink()
    assert run(JOB + " --copies 3") == 0
    assert "3 written on cpu, 3 kept" in capsys.readouterr().out


def test_manifest_of_version_1(capsys):
    Path("out").mkdir()
    manifest = Path(
        shutil.copy(needs.ROOT / "tests/stored/augment-1.json", "out/rpp3d-augment.json")
    )
    assert run() == 0
    for text, words in ((json.dumps({"version": 2}), "upgrade rpp3d"), ("[", "damaged")):
        manifest.write_text(text)
        assert run() == 1
        assert words in capsys.readouterr().err


def test_results_and_labels_inside_the_input_are_not_inputs(capsys):
    shutil.move("labels", "in/labels")
    Path("in/loop").symlink_to(".")
    for out, kept in (("in/out", 0), ("in/out", 4), ("in/again", 0)):
        assert run(JOB.replace("out --labels labels", f"{out} --labels in/labels")) == 0
        assert f"{4 - kept} written on cpu, {kept} kept" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in out --labels labels --seed 8", "differs in its seed"),
        ("in out", "differs in its labels"),
        ("in out --labels labels --format npy", "differs in its format"),
        ("in in", "is an input"),
        ("in link", "is an input"),
        ("in . --labels labels", "where results go"),
        ("out/images out", "where results go"),
        ("pointer out", "where results go"),
        ("in trap", "where results go"),
        ("in .", "holds files"),
        ("in/a.nii.gz in/a.nii.gz", "expected a folder"),
        ("in/a.nii.gz b.nii.gz", "expected a folder"),
        ("none new", "does not exist"),
        ("trap/labels new", "holds no file"),
        ("in new --labels labels/a.nii.gz", "must be a folder"),
        ("in new --format png", "--format"),
        ("in new --patch-size 8", "is for a preset"),
    ],
)
def test_refusals_change_nothing(capsys, arguments, words):
    run()
    for folder in ("pointer", "trap/labels"):
        Path(folder).mkdir(parents=True)
    Path("link").symlink_to("in")
    Path("trap/images").symlink_to("../in")
    Path("pointer/a.nii.gz").symlink_to("../out/images/a_aug000.nii.gz")
    before = contents(".")
    assert run(f"augment {arguments} --pipeline p.toml --backend cpu") == 1
    assert words in capsys.readouterr().err
    assert contents(".") == before


def test_two_runs_do_not_share_a_folder(capsys):
    Path("out").mkdir()
    handle = os.open("out", os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    assert run() == 1
    os.close(handle)
    assert "another rpp3d augment" in capsys.readouterr().err


# Stops and notes any attempt by the cluster's Python processes to reach beyond this machine, and
# kills the worker that finishes fatal.nii's ninth copy.
GUARD = """
import os, socket, sys

def guard(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("fatal_aug008.draw.json"):
        os._exit(1)
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", socket.gethostname()):
        with open(os.path.join(os.path.dirname(__file__), "reached"), "a") as log:
            print(host, sys.argv, file=log)
        raise OSError("not on this machine")

sys.addaudithook(guard)
"""


def test_ray_gives_the_same_bytes_on_a_cluster_of_its_own(tmp_path):
    if importlib.util.find_spec("ray") is None:
        needs.missing("ray", "it is not installed")
    Pipeline([*STEPS, T.GaussianNoise((1, 2))]).save("p.toml")
    Path("in/bad.nii").write_text("not a scan")
    save("labels/bad.nii")
    save("in/fatal.nii")
    save("labels/fatal.nii")
    job = JOB + " --copies 9"
    assert run(job.replace("out", "plain")) == 1
    Path("sitecustomize.py").write_text(GUARD)
    path = f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"
    done = needs.python(
        "-m", "rpp3d", *job.split(), "--ray", ok=False, RAY_ADDRESS=None, PYTHONPATH=path
    )
    assert "26 written on cpu, 0 kept, 10 failed" in done.stdout, done.stderr
    assert "bad.nii: cannot read" in done.stderr
    assert "fatal.nii: its Ray workers died" in done.stderr
    Path("plain/images/fatal_aug008.draw.json").unlink()
    for partial in Path("out/images").glob(".partial-*"):
        shutil.rmtree(partial)
    assert results("out") == results("plain")
    assert not Path("reached").exists(), Path("reached").read_text()


@pytest.mark.parametrize("name", ["torch-gpu"])
def test_a_gpu_writes_what_the_cpu_does(name, capsys):
    targets.open_target(name)
    assert run() == run(JOB.replace("out", "gpu").removesuffix(" --backend cpu")) == 0
    assert capsys.readouterr().out.count("on cpu") == 1
    assert results("gpu") == results("out")


def save_series(folder):
    sitk = needs.module("SimpleITK")
    Path(folder).mkdir(parents=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for n, voxels in enumerate(VOXELS):
        plane = sitk.GetImageFromArray(voxels)
        plane["0008|0060"], plane["0020|000e"], plane["0020|0032"] = "CT", "1.2.3", f"0\\0\\{n}"
        writer.SetFileName(f"{folder}/{n}.dcm")
        writer.Execute(plane)


def test_other_formats_are_passed_over_beside_the_main_ones():
    save("in/raw.h5/b.nii")
    save("labels/raw.h5/b.nii")
    assert run() == 0
    assert Path("out/images/raw.h5/b_aug000.nii").exists()
    for name in ("a.mha", "c.h5", "c.hdr", "c.img", "c.btf", "sub/c.dcm"):
        Path(f"in/{name}").write_text("another scan")
        Path(f"labels/{name}").write_text("another label")
    assert run(JOB.replace("out", "out.h5")) == 0
    assert results("out.h5") == results("out")


def test_a_folder_of_other_formats():
    sitk = needs.module("SimpleITK")
    save_series("other/ct.1")
    Path("masks").mkdir()
    for name in ("other/a.hdr", "other/b.mhd", "masks/a.mha", "masks/b.mha", "masks/ct.1.mha"):
        sitk.WriteImage(sitk.GetImageFromArray(VOXELS % 5 if "masks" in name else VOXELS), name)
    assert run(JOB.replace("in out --labels labels", "other out --labels masks")) == 0
    assert len(contents("out/labels")) == 6
    for stem in ("a", "b", "ct.1"):
        image, label = (np.load(f"out/{part}/{stem}_aug001.npy") for part in ("images", "labels"))
        assert image.shape == (1, 4, 5, 6) and image.max() - image.min() == VOXELS[3, 4, 5]
        np.testing.assert_array_equal(label, image % 5)
    assert run(JOB.replace("in out --labels labels", "other/ct.1 one --labels masks/b.mha")) == 0
    assert contents("one/images").items() < contents("out/images").items()


def test_a_zarr_gives_single_files(capsys):
    needs.module("zarr").create_array("in/z.zarr", data=VOXELS)
    save("labels/z.nii")
    assert run() == 0
    assert np.load("out/images/z_aug000.npy").shape == (1, 4, 5, 6)
    assert run(JOB + " --format zarr") == 1
    assert "--format is 'zarr'" in capsys.readouterr().err
