"""The pipeline that a command was given, and how it is run on one case."""

import functools
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d import presets
from rpp3d.arrays.volume import Volume
from rpp3d.cli.cases import Case
from rpp3d.cli.devices import Transfer, first_backend, open_backend
from rpp3d.errors import ArgumentError, within
from rpp3d.io import read
from rpp3d.io.grid import check_same_grid
from rpp3d.io.source import open_source
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.sampler import flatten
from rpp3d.program.label_ops import ScalesOp

Sample = dict[str, Volume]


def choose_pipeline(
    preset: str, patch_size: Sequence[int] | None, file: Path | None, seed: int | None
) -> Pipeline:
    if file is not None:
        if patch_size is not None:
            raise ArgumentError(f"--patch-size is for a preset; set the size in {file}")
        pipeline = Pipeline.load(file)
    elif patch_size is None:
        pipeline = getattr(presets, preset)()
    elif "patch_size" not in inspect.signature(getattr(presets, preset)).parameters:
        raise ArgumentError(
            f"--patch-size is for a preset that cuts patches, and {preset} does not"
        )
    else:
        with within("--patch-size"):
            pipeline = getattr(presets, preset)(patch_size)
    if any(isinstance(node.op, ScalesOp) for node in flatten(pipeline.steps)):
        raise ArgumentError(f"{file}: DeepSupervision gives several labels a sample; remove it")
    # Files are read with their channels first, and as an image and a label.
    record = {k: v for k, v in pipeline.to_dict().items() if k not in ("layout", "roles")}
    return Pipeline.from_dict(record | {"seed": record.get("seed", 0) if seed is None else seed})


def choose_backend(kind: str | None) -> str:
    return kind or first_backend()[0]


@functools.cache
def transfer_to(kind: str) -> Transfer:
    return open_backend(kind)


def read_case(case: Case) -> tuple[Sample, list[int]]:
    """Reads a case into a sample, and also gives the number of channels in each image file."""
    if case.problem:
        raise ArgumentError(case.problem)
    first = open_source(case.images[0])
    for path in filter(None, (*case.images[1:], case.label)):
        check_same_grid(first, open_source(path))
    parts = [read(path) for path in case.images]
    sample = {"image": parts[0]}
    if len(parts) > 1:
        sample["image"] = Volume(np.concatenate([part.data for part in parts]), parts[0].affine)
    if case.label is not None:
        sample["label"] = Volume(read(case.label, label=True).data, parts[0].affine)
    return sample, [len(part.data) for part in parts]


def to_device(sample: Sample, backend: str) -> Sample:
    def plain(data: Any) -> Any:  # as the GPU frameworks need it
        return np.ascontiguousarray(data, data.dtype.newbyteorder("="))

    put = transfer_to(backend).put
    return {key: Volume(put(plain(v.data)), v.affine) for key, v in sample.items()}


def make_copy(
    pipeline: Pipeline, sample: Sample, name: str, copy: int, backend: str
) -> tuple[Sample, Draw]:
    """Augments a sample that is on the device, and gives the result on the host, with its draw."""
    locations: Any = None if "label" in sample else {}  # no foreground, so a crop lies anywhere
    draw = pipeline.draw(sample, ids=[name], epoch=copy, locations=locations)
    get = transfer_to(backend).get
    return {k: Volume(get(v.data), v.affine) for k, v in pipeline.apply(draw, sample).items()}, draw
