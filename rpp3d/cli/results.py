"""The folder that `rpp3d augment` writes: its names, its manifest and what is finished in it."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rpp3d.cli.cases import MANIFEST, Case, real, suffix_of
from rpp3d.errors import ArgumentError, within
from rpp3d.io import zarr
from rpp3d.io.formats import can_write, format_of, writing
from rpp3d.pipeline.draw import check_version

_VERSION = 1
_PARTS = ("images", "labels")


def is_result_format(path: Path) -> bool:
    """Whether results can have a path's format. They are single files, which rules out Zarr."""
    return can_write(path) and format_of(path) is not zarr


class Files(NamedTuple):
    """The files of one copy. The draw is written last, so it marks the copy as finished."""

    images: tuple[Path, ...]
    label: Path | None
    draw: Path

    @property
    def paths(self) -> list[Path]:
        return list(filter(None, (*self.images, self.label, self.draw)))


class Results(NamedTuple):
    root: Path
    suffix: str | None  # None keeps each input's

    def files(self, case: Case, copy: int) -> Files:
        image, label = (f"{self.root / part / case.stem}_aug{copy:03}" for part in _PARTS)
        return Files(
            tuple(
                Path(image + channel + self._suffix(path))
                for path, channel in zip(case.images, case.channels, strict=True)
            ),
            case.label and Path(label + self._suffix(case.label)),
            Path(image + ".draw.json"),
        )

    def _suffix(self, source: Path) -> str:
        return self.suffix or (suffix_of(source) if is_result_format(source) else ".npy")

    def is_finished(self, case: Case, copy: int) -> bool:
        return not case.problem and all(map(os.path.isfile, self.files(case, copy).paths))

    def check_inputs_are_safe(self, cases: Sequence[Case]) -> None:
        """Raises if a result could land on an input, by whatever links."""
        inputs = [path for case in cases for path in (*case.images, case.label) if path]
        folders = {self.root / part for part in _PARTS}
        folders |= {path.parent for case in cases for path in self.files(case, 0).paths}
        written = {real(folder): folder for folder in folders}
        for path in inputs:
            # A link is an input as much as what it points to.
            for place in (real(path), real(path.parent) / path.name):
                for folder in written.keys() & {place, *place.parents}:
                    raise ArgumentError(
                        f"the input {path} lies in {written[folder]}, where results go; "
                        "choose another OUT"
                    )

    @contextlib.contextmanager
    def claimed(self, settings: dict[str, Any]) -> Iterator[None]:
        """Holds the folder for one job, and clears what a killed run of it left half written."""
        self.root.mkdir(parents=True, exist_ok=True)
        handle = os.open(self.root, os.O_RDONLY)
        try:
            self._lock(handle)
            self._check_or_write_manifest(json.loads(json.dumps(settings)))
            for part in _PARTS:
                for partial in list((self.root / part).rglob(".partial-*")):
                    shutil.rmtree(partial, ignore_errors=True)
            yield
        finally:
            os.close(handle)

    def _lock(self, handle: int) -> None:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other: a network file system that cannot lock a folder
            if error.errno == errno.EWOULDBLOCK:
                raise ArgumentError(f"another rpp3d augment is writing to {self.root}") from None

    def _check_or_write_manifest(self, settings: dict[str, Any]) -> None:
        path = self.root / MANIFEST
        if path.exists():
            stored = _read_manifest(path)
            if changed := [key for key, value in settings.items() if stored.get(key) != value]:
                raise ArgumentError(
                    f"{self.root} holds the results of a job that differs in its "
                    f"{' and '.join(changed)}; repeat the settings in {path}, or choose another OUT"
                )
            return
        for part in _PARTS:
            if any((self.root / part).glob("*")):
                raise ArgumentError(
                    f"{self.root / part} holds files, and there is no {MANIFEST} to say that they "
                    "are this job's; choose another OUT"
                )
        for leftover in self.root.glob(f".partial-*/{MANIFEST}"):
            shutil.rmtree(leftover.parent)
        with writing(path) as partial:
            partial.write_text(json.dumps({"version": _VERSION, **settings}, indent=1) + "\n")


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ArgumentError(f"{path} is damaged; choose another OUT") from None
    with within(str(path)):
        check_version(version, _VERSION, "manifest")
    return record
