"""Lists the cases of an nnU-Net raw folder or of a Decathlon data list."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from rpp3d.errors import ArgumentTypeError, unknown
from rpp3d.io.formats import PathLike, holder_of, local_path, naming, split_suffix

Json = dict[str, Any]

_NNUNET_SPLITS = {"training": "Tr", "test": "Ts"}


def list_cases(path: PathLike, *, split: str = "training") -> list[dict[str, Any]]:
    """Lists the cases of a data set, as the dicts with "image" and "label" that PatchLoader takes.

    In an nnU-Net data set, an image is a list of files, one for each channel in order. Test cases
    have labels if a data set of version 2 has a folder `labelsTs`. In a data list, an entry is a
    path, or an object whose "image" is a path or a list of them. Its other fields stay as they are.

    The paths of images and labels count from the JSON file's folder, and become absolute. A missing
    file is an error.

    Args:
        path: An nnU-Net raw folder of version 1 or 2, a Medical Decathlon or MONAI data list in
            JSON, or a folder that has such a list as its `dataset.json`.
        split: "training" or "test", or the name of any other list in the file.

    >>> import json, pathlib
    >>> for name in ("ct.npy", "mask.npy"):
    ...     np.save(name, np.zeros((4, 4, 4), np.uint8))
    >>> listed = {"training": [{"image": "ct.npy", "label": "mask.npy", "fold": 2}]}
    >>> _ = pathlib.Path("dataset.json").write_text(json.dumps(listed))
    >>> (case,) = rpp3d.data.list_cases(".")
    >>> pathlib.Path(case["label"]).name, case["fold"]
    ('mask.npy', 2)
    """
    if not isinstance(split, str):
        raise ArgumentTypeError(f"split is {split!r}; expected a name such as 'training'")
    file = local_path(path).absolute()
    file = file / "dataset.json" if file.is_dir() else file
    with naming("list the cases of", file):
        if not file.is_file():
            raise ValueError("no such file")
        try:
            record = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"it is not JSON in a Unicode encoding: {error}") from None
        if not isinstance(record, dict):
            raise ValueError('it holds no object such as {"training": [...]}')
        is_nnunet = "file_ending" in record and not isinstance(record.get(split), list)
        cases = (_of_nnunet if is_nnunet else _of_data_list)(record, file.parent, split)
        if not cases:
            raise ValueError(f"its split {split!r} has no cases")
        return cases


def _of_data_list(record: Json, folder: Path, split: str) -> list[Json]:
    if not (splits := [name for name, value in record.items() if isinstance(value, list)]):
        raise ValueError('it has neither nnU-Net\'s "file_ending" nor a list such as "training"')
    if split not in splits:
        raise ValueError(unknown("split", split, splits))
    cases = []
    for n, entry in enumerate(record[split]):
        case = dict(entry) if isinstance(entry, dict) else {"image": entry}
        if not _names_files(case.get("image")):
            raise ValueError(f'{split}[{n}] is {entry!r}; expected a path, or one under "image"')
        if isinstance(case["image"], str):
            case["image"] = _with_modalities(case["image"], record, folder)
        cases.append(_located(case, folder))
    return cases


def _with_modalities(name: str, record: Json, folder: Path) -> str | list[str]:
    """nnU-Net's first version lists an image under the name that its channels' files extend."""
    stem, ending = name.removesuffix(split_suffix(name)[1]), split_suffix(name)[1]
    files = [f"{stem}_{n:04}{ending}" for n in range(len(record.get("modality") or "0"))]
    is_split = not _within(folder, name).exists() and _within(folder, files[0]).exists()
    return files if is_split else name


def _of_nnunet(record: Json, folder: Path, split: str) -> list[Json]:
    if split not in _NNUNET_SPLITS:
        raise ValueError(unknown("split", split, _NNUNET_SPLITS))
    if split == "training" and "dataset" in record:  # which names files that lie elsewhere
        listed = [{"image": e["images"], "label": e["label"]} for e in record["dataset"].values()]
        return [_located(case, folder) for case in listed]
    ending, channels = record["file_ending"], record.get("channel_names", record.get("modality"))
    if not isinstance(ending, str) or not isinstance(channels, dict | list):
        raise ValueError('it needs a "file_ending" such as ".nii.gz", and "channel_names"')
    images, labels = (folder / f"{kind}{_NNUNET_SPLITS[split]}" for kind in ("images", "labels"))
    found = defaultdict(list)
    for stem in _stems(images, ending):
        if not (match := re.fullmatch(r"(.+)_([0-9]{4})", stem)):
            raise ValueError(f"{images / stem}{ending} lacks its channel's number, such as _0000")
        found[match[1]].append(int(match[2]))
    has_labels = split == "training" or labels.is_dir()
    cases = []
    for name in sorted({*found, *(_stems(labels, ending) if has_labels else ())}):
        if max(found[name], default=0) >= len(channels):
            raise ValueError(f"it names {len(channels)} channels, and {images / name} has more")
        files = [f"{images / name}_{n:04}{ending}" for n in range(len(channels))]
        label = {"label": f"{labels / name}{ending}"} if has_labels else {}
        cases.append(_located({"image": files, **label}, folder))
    return cases


def _stems(folder: Path, ending: str) -> list[str]:
    if not folder.is_dir():
        raise ValueError(f"the folder {folder} is missing")
    names = (path.name for path in folder.iterdir() if not path.name.startswith("."))
    return [name.removesuffix(ending) for name in names if name.endswith(ending)]


def _names_files(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(isinstance(name, str) and name for name in names)


def _located(case: Json, folder: Path) -> Json:
    """A label that is no path, such as the number of a class, stays as it is."""
    for key in ("image", "label"):
        if _names_files(names := case.get(key, ())):
            is_one = isinstance(names, str)
            case[key] = (
                _existing(folder, names) if is_one else [_existing(folder, n) for n in names]
            )
    return case


def _within(folder: Path, name: str) -> Path:
    return folder / name.replace("\\", "/")  # a list may have been made on Windows


def _existing(folder: Path, name: str) -> str:
    """A path may also lead into a file, as "a.h5/raw" does, or name a series in a folder."""
    path = _within(folder, name)
    if holder_of(path) is None:
        raise ValueError(f"{path} is missing")
    return str(path)
