"""Takes a batch back through the spatial steps of a draw."""

from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.pipeline.draw import read_draw
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import Inputs, as_given, check_shapes, outputs, read_inputs
from rpp3d.pipeline.volumes import reframing
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.invert import Undoing
from rpp3d.program.roles import IMAGE, LABEL, MAP, VECTORS
from rpp3d.transforms import fields
from rpp3d.transforms.fields import is_sequence


def undo(
    engine: Engine,
    draw: Any,
    batch: Any,
    fill: Any,
    swap_channels: Any,
    skip: Any,
    interpolation: Any,
    argmax: Any,
) -> Any:
    """Does the work of `Pipeline.invert`. A batch may hold points or boxes and no volume."""
    _check_invertible(engine, skip)
    drawn, unbends = engine.sampler.replay(read_draw(draw), {}), not skip or skip == "functions"
    swaps = fields.swaps(swap_channels, "swap_channels")
    interpolation = fields.optional(fields.one_of(["nearest"]))(interpolation, "interpolation")
    fill, argmax = fields.numeric_fills(fill, "fill"), fields.flag(argmax, "argmax")
    keys = engine.coordinates.held_by(batch)
    if keys and not any(map(engine.result_roles.get, batch)):
        is_single = drawn.samples == 1 and _is_of_one_sample(batch[keys[0]])
        return {**batch, **_rows(engine, drawn, batch, is_single, unbends)}
    inputs = read_inputs(batch, engine.result_roles, engine.layout, ())
    check_shapes(inputs.form, drawn.samples, drawn.grids[-1].shape, "leads to")
    volumes, logits = {}, _keys_of_logits(inputs) if argmax else []
    for key, role in inputs.form.roles:
        of_labels = "linear" if key in logits else engine.runner.options.label_interpolation
        by_role = role.interpolation("linear", of_labels)
        own_fill: Any = role.fill(fill)
        how = Undoing(role, interpolation or by_role, own_fill, swaps, unbends, key in logits)
        volumes[key] = engine.runner.invert(drawn, inputs.batches[key], how)
    results = as_given(inputs, volumes, {})
    if keys:
        results |= _rows(engine, drawn, batch, inputs.form.is_single, unbends)
    if logits:  # so that their Volumes are marked as labels
        values = dict(inputs.form.results)
        values |= {key: values[key]._replace(role=LABEL) for key in logits}
        inputs = inputs._replace(form=inputs.form._replace(results=values))
    return outputs(inputs, results, lambda: np.linalg.inv(reframing(engine.ops, drawn)))


def _check_invertible(engine: Engine, skip: Any) -> None:
    if isinstance(skip, str):
        fields.one_of(["functions"])(skip, "skip")
    if not skip and (op := next((op for op in engine.ops if not op.is_invertible), None)):
        raise ArgumentError(
            f"{op.name} cannot be undone; pass skip='functions' to undo the rest, or skip=True "
            "to leave elastic steps too"
        )


def _keys_of_logits(inputs: Inputs) -> list[str]:
    """The volumes with several channels, apart from vectors; or failing those, images and maps."""
    roles = [(key, role) for key, role in inputs.form.roles if role is not VECTORS]
    several = [key for key, _ in roles if inputs.batches[key].spec.shape[0, 0] > 1]
    return several or [key for key, role in roles if role in (IMAGE, MAP)]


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
