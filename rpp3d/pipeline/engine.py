"""The working parts of a pipeline, which the facade and the loader share."""

from collections.abc import Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.pipeline.inputs import Inputs, as_given, outputs, read_inputs
from rpp3d.pipeline.sampler import Sampler, flatten
from rpp3d.pipeline.volumes import reframing, with_volumes
from rpp3d.program.drawn import DrawBlock, DrawnBatch
from rpp3d.program.roles import ROLES, Role
from rpp3d.program.runner import Runner
from rpp3d.transforms.step import MAX_STEPS, Step


class Engine:
    """Reads batches, draws for them and runs Programs. `options` are those of a Pipeline."""

    def __init__(self, steps: Sequence[Step], options: Mapping[str, Any]) -> None:
        self.nodes, self.layout = flatten(steps), options["layout"]
        if len(self.nodes) > MAX_STEPS:
            raise ArgumentError(f"there are {len(self.nodes)} steps; the limit is {MAX_STEPS}")
        if last := next((node for node in self.nodes[:-1] if node.step._is_last), None):
            raise ArgumentError(f"{last.name} must be the last step")
        names = {"image": "image", "label": "label", **options["roles"]}
        self.roles: dict[str, Role | None] = {key: ROLES.get(name) for key, name in names.items()}
        self.ops = tuple(node.op for node in self.nodes if node.op)
        self.sampler = Sampler(self.nodes)
        dtype = options["dtype"] and as_dtype(options["dtype"])
        self.runner = Runner(self.ops, options["fuse"], dtype)

    def read(self, batch: Any) -> Inputs:
        return read_inputs(batch, self.roles, self.layout, self.ops)

    def run(self, inputs: Inputs, drawn: DrawnBatch) -> Any:
        """The result of one call, in the form in which its batch was given."""
        results = as_given(inputs, *self.runner.run_drawn(inputs.form.roles, inputs.batches, drawn))
        if inputs.frames:
            results = with_volumes(results, inputs.frames, reframing(self.ops, drawn))
        return outputs(inputs, results)

    def run_block(self, inputs: Inputs, block: DrawBlock, call: int) -> Any:
        """As `run`, for one call of a block, on a batch without Volumes."""
        results = self.runner.run(inputs.form.roles, inputs.batches, block, call)
        return outputs(inputs, as_given(inputs, *results))
