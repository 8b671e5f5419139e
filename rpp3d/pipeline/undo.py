"""Takes a batch back through the spatial steps of a draw."""

from typing import Any

import numpy as np

from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import as_given, check_shapes, outputs, read_inputs
from rpp3d.pipeline.volumes import reframing
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.invert import Undoing
from rpp3d.program.ops import Swaps
from rpp3d.program.roles import Fill
from rpp3d.transforms.fields import is_sequence


def undo(
    engine: Engine,
    drawn: DrawnBatch,
    batch: Any,
    fill: Fill,
    swaps: Swaps | None,
    unbends: bool,
    interpolation: str | None,
) -> Any:
    """See `Pipeline.invert`. A batch may hold points or boxes and no volume."""
    keys = engine.coordinates.held_by(batch)
    if keys and not any(map(engine.result_roles.get, batch)):
        is_single = drawn.samples == 1 and _is_of_one_sample(batch[keys[0]])
        return {**batch, **_rows(engine, drawn, batch, is_single, unbends)}
    inputs = read_inputs(batch, engine.result_roles, engine.layout, ())
    check_shapes(inputs.form, drawn.samples, drawn.grids[-1].shape, "leads to")
    volumes = {}
    for key, role in inputs.form.roles:
        by_role = role.interpolation("linear", engine.runner.options.label_interpolation)
        own_fill: Any = role.fill(fill)
        how = Undoing(role, interpolation or by_role, own_fill, swaps, unbends)
        volumes[key] = engine.runner.invert(drawn, inputs.batches[key], how)
    results = as_given(inputs, volumes, {})
    if keys:
        results |= _rows(engine, drawn, batch, inputs.form.is_single, unbends)
    return outputs(inputs, results, lambda: np.linalg.inv(reframing(engine.ops, drawn)))


def _is_of_one_sample(value: Any) -> bool:
    """Whether the items of a value are rows, and not the arrays of samples."""
    if hasattr(value, "shape"):
        return len(value.shape) < 3
    row = value[0] if is_sequence(value) and value else [0]
    return is_sequence(row) and len(row) > 0 and not is_sequence(row[0])


def _rows(
    engine: Engine, drawn: DrawnBatch, batch: Any, is_single: bool, unbends: bool
) -> dict[str, Any]:
    coordinates = engine.coordinates
    coordinates.check(batch, drawn.samples, is_single)
    keys = coordinates.held_by(batch)
    others = [
        {key: batch[key] if is_single else batch[key][n] for key in keys}
        for n in range(drawn.samples)
    ]
    engine.runner.invert_rows(drawn, others, unbends)
    # A row that had left the view is back in it now, so only where it ends counts.
    others = [{key: own[key] for key in keys} for own in others]
    return coordinates.results(batch, others, is_single, drawn.grids[0].shape)
