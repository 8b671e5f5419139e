"""`rpp3d preview` draws a scan beside some augmented copies."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.cli import recipe
from rpp3d.cli.cases import find_cases
from rpp3d.cli.sheet import Window, contact_sheet, views
from rpp3d.errors import ArgumentError, within
from rpp3d.io.formats import writing
from rpp3d.optional import need
from rpp3d.pipeline.sampler import flatten
from rpp3d.program.ops import StageOp

_SOFT_TISSUE = (-160.0, 240.0)  # Hounsfield units
_MOST_VOXELS = 1 << 20  # that a window is estimated from


def preview(
    source: Path,
    labels: Path | None,
    preset: str,
    patch_size: Sequence[int] | None,
    pipeline: Path | None,
    seed: int | None,
    backend: str | None,
    copies: int,
    channel: int,
    window: Sequence[float] | None,
    picture: Path,
) -> None:
    need("PIL.Image", "pillow")
    if picture.suffix.lower() != ".png" or not picture.parent.is_dir():
        raise ArgumentError(f"--picture is {picture}; expected a .png in a folder that exists")
    if window is not None and not -math.inf < window[0] < window[1] < math.inf:
        raise ArgumentError(f"--window is {window[0]:g} {window[1]:g}; expected LOW below HIGH")
    pipe = recipe.choose_pipeline(preset, patch_size, pipeline, seed)
    case = find_cases(source, labels)[0]
    with within(case.name):
        sample, _ = recipe.read_case(case)
    image = sample["image"]
    if not 0 <= channel < len(image.data):
        raise ArgumentError(f"--channel is {channel}; {case.name} has 0 to {len(image.data) - 1}")
    shared = (window[0], window[1]) if window else grey_window(image.data[channel])
    columns = [("original", views(image, sample.get("label"), channel, shared))]
    backend = recipe.choose_backend(backend)
    sample = recipe.to_device(sample, backend)
    ops = [node.op for node in flatten(pipe.steps) if isinstance(node.op, StageOp)]
    scaling = ("standardize", "rescale", "to_landmarks")
    normalizes = any(kind.function.startswith(scaling) for op in ops for kind in op.kinds)
    for copy in range(copies):
        made, _ = recipe.make_copy(pipe, sample, case.name, copy, backend)
        shown = grey_window(made["image"].data[channel]) if normalizes else shared
        columns.append((f"copy {copy}", views(made["image"], made.get("label"), channel, shown)))
    with writing(picture) as partial:
        contact_sheet(columns).save(partial, "PNG", optimize=True)
    print(f"{picture}: {case.name} and {copies} copies, grey from {shared[0]:g} to {shared[1]:g}")


def grey_window(voxels: NDArray[Any]) -> Window:
    """Soft tissue if the values look like a CT's, and otherwise all but the outer half percents."""
    step = math.ceil((voxels.size / _MOST_VOXELS) ** (1 / 3))
    values = voxels[::step, ::step, ::step].astype(float)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 1
    air, tissue = np.mean(abs(values + 1000) < 100), np.mean(abs(values) < 150)
    # Between the two a CT has little, unlike values that are spread evenly.
    if min(air, tissue) > max(0.02, 2 * np.mean(abs(values + 400) < 100)):
        return _SOFT_TISSUE
    for low, high in (np.percentile(values, (0.5, 99.5)), (values.min(), values.max())):
        if low < high:
            return float(low), float(high)
    return float(low - 1 - abs(low)), float(low + 1 + abs(low))
