import json
from pathlib import Path

import numpy as np
import pytest

import rpp3d
from rpp3d.data import PatchLoader, list_cases

V2 = {"channel_names": {"1": "T2", "0": "T1"}, "labels": {"background": 0}, "file_ending": ".npy"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(record, *names):
    """Each file holds its place among the names."""
    for n, name in enumerate(names):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        with Path("set", name).open("wb") as file:
            np.save(file, np.full((2, 3, 4), n, np.uint8))
    Path("set").mkdir(exist_ok=True)
    Path("set/dataset.json").write_text(json.dumps(record))
    return [str(Path("set", name).absolute()) for name in names]


def files_of(case, kind="Tr"):
    return [f"images{kind}/{case}_0000.npy", f"images{kind}/{case}_0001.npy"]


def test_an_nnunet_folder_feeds_the_loader():
    names = [*files_of("b_0001"), "labelsTr/b_0001.npy", *files_of("a"), "labelsTr/a.npy"]
    paths = make(V2, *names, *files_of("c", "Ts"), "imagesTr/._a_0000.npy", "imagesTr/a.json")
    cases = list_cases("set")
    assert cases == [
        {"image": paths[3:5], "label": paths[5]},
        {"image": paths[:2], "label": paths[2]},
    ]
    assert list_cases(Path("set/dataset.json"), split="test") == [{"image": paths[6:8]}]
    (batch,) = PatchLoader(cases, rpp3d.Pipeline([]), 2, device="cpu", shuffle=False)
    assert batch["image"][..., 0, 0, 0].tolist() == [[3, 4], [0, 1]]
    assert batch["label"][..., 0, 0, 0].tolist() == [[5], [2]]


def test_an_nnunet_folder_that_names_its_files():
    listed = {"a": {"images": ["raw/t1.npy", "raw/t2.npy"], "label": "raw/mask.npy"}}
    paths = make(V2 | {"dataset": listed}, "raw/t1.npy", "raw/t2.npy", "raw/mask.npy")
    assert list_cases("set") == [{"image": paths[:2], "label": paths[2]}]


DECATHLON = {
    "modality": {"0": "T1", "1": "T2"},
    "training": [{"image": "./imagesTr/a.nii.gz", "label": "./labelsTr/a.nii.gz"}],
    "test": ["./imagesTs/c.nii.gz"],
}


def test_nnunets_first_version():
    names = [name.replace(".npy", ".nii.gz") for name in files_of("a") + files_of("c", "Ts")]
    paths = make(DECATHLON, *names, "labelsTr/a.nii.gz")
    assert list_cases("set") == [{"image": paths[:2], "label": paths[4]}]
    assert list_cases("set", split="test") == [{"image": paths[2:4]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_decathlon_list(encoding):
    paths = make({}, "imagesTr/a.nii.gz", "labelsTr/a.nii.gz", "imagesTs/c.nii.gz", "é.h5")
    entry = {"image": ["imagesTr\\a.nii.gz", paths[2], "é.h5/raw"], "label": 1, "site": "x"}
    text = json.dumps(DECATHLON | {"validation": [entry]}, ensure_ascii=False, indent=1)
    Path("set/folds.json").write_text(text, encoding, newline="\r\n")
    assert list_cases("set/folds.json") == [{"image": paths[0], "label": paths[1]}]
    assert list_cases("set/folds.json", split="test") == [{"image": paths[2]}]
    images = [paths[0], paths[2], paths[3] + "/raw"]
    assert list_cases("set/folds.json", split="validation") == [entry | {"image": images}]


def test_a_path_may_name_a_dicom_series_in_a_folder():
    (file,) = make({"training": ["study/1.2.840.5"]}, "study/first.dcm")
    assert list_cases("set") == [{"image": file.replace("first.dcm", "1.2.840.5")}]


@pytest.mark.parametrize(
    ("record", "names", "reason"),
    [
        (V2, [files_of("a")[0], "labelsTr/a.npy"], "a_0001.npy is missing"),
        (V2, [*files_of("a"), "labelsTr/b.npy"], "labelsTr/a.npy is missing"),
        (V2, [*files_of("b"), "labelsTr/a.npy", "labelsTr/b.npy"], "a_0000.npy is missing"),
        (V2, [*files_of("a"), "imagesTr/a_0002.npy", "labelsTr/a.npy"], "names 2 channels"),
        (V2, ["imagesTr/a.npy"], "lacks its channel's number"),
        (V2, [], "imagesTr is missing"),
        (V2, ["imagesTr/a_0000.nii", "labelsTr/a.nii"], "has no cases"),
        ({"file_ending": ".npy"}, [], "channel_names"),
        (DECATHLON, [], "imagesTr/a.nii.gz is missing"),
        ({"train": []}, [], "did you mean 'train'"),
        ({"training": [{"img": "a.npy"}]}, [], r"training\[0\]"),
        ({"name": "x"}, [], "neither"),
        ([], [], "no object"),
    ],
)
def test_a_faulty_data_set(record, names, reason):
    make(record, *names)
    with pytest.raises(rpp3d.Error, match=f"dataset.json.*{reason}"):
        list_cases("set")


def test_a_file_that_is_no_list():
    with pytest.raises(rpp3d.Error, match=r"dataset\.json: no such file"):
        list_cases(".")
    Path("dataset.json").write_text('{"training": [\n"a.nii",]}')
    with pytest.raises(rpp3d.Error, match=r"not JSON.*line 2"):
        list_cases(".")
