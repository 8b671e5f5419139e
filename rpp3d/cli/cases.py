"""Finds the files of a job, and pairs images with their labels."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rpp3d.errors import ArgumentError
from rpp3d.io.dicom import READ_ONLY as DICOM_SUFFIXES
from rpp3d.io.dicom import holds_dicom
from rpp3d.io.formats import is_supported, split_suffix
from rpp3d.io.zarr import is_zarr

MANIFEST = "rpp3d-augment.json"
_CHANNEL = re.compile(r"(.*[^/])(_[0-9]{4})", re.DOTALL)
_MAIN_SUFFIXES = (
    *(".nii", ".nii.gz", ".nrrd", ".nhdr", ".tif", ".tiff", ".npy", ".zarr", ".b2nd"),
    *(".mrc", ".mrcs", ".map", ".rec", ".mrc.gz", ".map.gz"),
)
_PARTS_OF_VOLUMES = (".img", ".img.gz", *DICOM_SUFFIXES)


class Case(NamedTuple):
    """One sample. Several images are its channels, as nnU-Net stores them."""

    name: str  # of the first image, relative to the input folder; the sample's id
    stem: str  # the same without its channel and suffix
    images: tuple[Path, ...]
    channels: tuple[str, ...]  # for each image, "" or such as "_0000"
    label: Path | None = None
    problem: str | None = None


def suffix_of(path: Path) -> str:
    return split_suffix(path)[1].lower()


def real(path: Path) -> Path:
    """Resolves links. Unlike Path.resolve, it lets a loop through, to fail when it is read."""
    return Path(os.path.realpath(path))


def has_main_suffix(path: Path) -> bool:
    """Whether a search prefers the path's format, to others that may be its unconverted source."""
    return path.name.lower().endswith(_MAIN_SUFFIXES)


def _is_other_volume(path: Path) -> bool:
    if path.is_dir():
        return is_zarr(path) or holds_dicom(path)
    return is_supported(path) and suffix_of(path) not in _PARTS_OF_VOLUMES


def find_cases(source: Path, labels: Path | None, skip: Sequence[Path] = ()) -> list[Case]:
    for path in filter(None, (source, labels)):
        if not path.exists():
            raise ArgumentError(f"{path} does not exist")
    if labels is not None and labels.samefile(source):
        raise ArgumentError(f"--labels is {labels}, which is the input itself")
    images = _volumes(source, [*skip, labels] if labels else skip)
    masks = _volumes(labels, [*skip, source]) if labels else {}
    if labels is not None and labels.absolute() not in masks.values():
        cases = _paired(images, masks, labels)
    elif labels is None or source.absolute() in images.values():
        cases = [Case(name, _stem(name), (path,), ("",), labels) for name, path in images.items()]
    else:
        raise ArgumentError(f"{source} is a folder, so --labels must be a folder too")
    return [_unless_ambiguous(case, rivals) for rivals in _by_stem(cases) for case in rivals]


def _stem(name: str) -> str:
    return name[: -len(suffix_of(Path(name)))] if is_supported(name) else name


def _volumes(root: Path, skip: Sequence[Path]) -> dict[str, Path]:
    """The root if it is one volume, as a folder can be, or else the volumes in it, by name."""
    if not root.is_dir() or has_main_suffix(root):
        return {root.name: root.absolute()}
    closed = {real(path) for path in skip}
    paths = list(_walk(root, closed, has_main_suffix))
    if not paths and _is_other_volume(root):
        return {real(root).name: root.absolute()}
    if not (paths := paths or list(_walk(root, closed, _is_other_volume))):
        raise ArgumentError(f"{root} holds no file of a kind that rpp3d reads")
    return {path.relative_to(root).as_posix(): path.absolute() for path in paths}


def _walk(folder: Path, closed: set[Path], is_volume: Callable[[Path], bool]) -> Iterator[Path]:
    """Yields a folder's volumes, but no job's results. It follows links, except back upwards."""
    closed = closed | {real(folder)}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or real(path) in closed:
            continue
        if is_volume(path):
            yield path
        elif path.is_dir() and not (path / MANIFEST).exists():
            yield from _walk(path, closed, is_volume)


def _paired(images: dict[str, Path], labels: dict[str, Path], folder: Path) -> list[Case]:
    by_stem = defaultdict(list)
    for name, path in labels.items():
        by_stem[_stem(name)].append(path)
    cases: dict[tuple[str, str], Case] = {}
    for name, path in images.items():
        stem, channel = _stem(name), ""
        if stem not in by_stem and (match := _CHANNEL.fullmatch(stem)) and match[1] in by_stem:
            stem, channel = match[1], match[2]
        key = (stem, suffix_of(path) if channel else name)
        case = cases.get(key, Case(name, stem, (), ()))
        case = case._replace(images=(*case.images, path), channels=(*case.channels, channel))
        if len(found := by_stem.get(stem, [])) == 1:
            cases[key] = case._replace(label=found[0])
        elif found:
            names = " and ".join(label.name for label in found)
            cases[key] = case._replace(problem=f"its label could be {names}; keep one")
        else:
            cases[key] = case._replace(problem=f"{folder} has no label named {stem}")
    return list(cases.values())


def _by_stem(cases: list[Case]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.stem].append(case)
    return list(groups.values())


def _unless_ambiguous(case: Case, rivals: list[Case]) -> Case:
    if len(rivals) == 1 and len(set(case.channels)) == len(case.channels):
        return case
    names = " and ".join(path.name for rival in rivals for path in rival.images)
    return case._replace(problem=f"the results of {names} would share a name; rename one")
