"""What can be said of a call without making it: its passes, and whether it is random."""

from typing import Any

import numpy as np

from rpp3d.errors import BackendError
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import Inputs, input_grid
from rpp3d.program.explain import explain
from rpp3d.program.ops import roles_of


def passes(engine: Engine, inputs: Inputs, spacing: Any) -> str:
    """The text of `Pipeline.explain`."""
    form, runner = inputs.form, engine.runner
    keys = np.zeros(form.samples, np.uint64)
    drawn = engine.sampler.draw(keys, input_grid(inputs, spacing), form.step_channels)
    program = runner.program(form.roles, inputs.batches, runner.outline(drawn))
    return explain(program, roles_of(form.results))


def refuse_if_random(engine: Engine, inputs: Inputs, spacing: Any) -> None:
    """Keeps a call that draws anew each time from being captured in a GPU graph."""
    sampler, channels = engine.sampler, inputs.form.step_channels
    if sampler.measuring or sampler.is_random(input_grid(inputs, spacing), channels):
        raise BackendError(
            "a random pipeline cannot be captured in a graph, as every replay would repeat one "
            "draw; call it outside the graph, or capture apply(draw, batch) if that is meant"
        )
