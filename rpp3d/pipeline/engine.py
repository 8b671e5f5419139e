"""The working parts of a pipeline, which the facade and the loader share."""

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError, unknown, warn
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.pipeline.answers import AnswerSource, from_batch, from_locations, nowhere
from rpp3d.pipeline.coordinates import Coordinates
from rpp3d.pipeline.inputs import (
    Inputs,
    as_given,
    changed_values,
    other_values,
    outputs,
    read_inputs,
)
from rpp3d.pipeline.sampler import Sampler, flatten
from rpp3d.pipeline.volumes import reframing
from rpp3d.program.drawn import DrawBlock, DrawnBatch, GridInfo
from rpp3d.program.measure import Measurement
from rpp3d.program.ops import Value, follow, roles_of
from rpp3d.program.options import Carried, ProgramOptions
from rpp3d.program.planner import Others
from rpp3d.program.positions import move_in_place
from rpp3d.program.roles import ROLES, Role
from rpp3d.program.runner import Runner
from rpp3d.program.sample_call_op import SampleCallOp
from rpp3d.seeds import Keys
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
        given = {key: ROLES.get(name) for key, name in names.items()}
        self.ops = tuple(node.op for node in self.nodes if node.op)
        # The roles of the volumes. Points and boxes count among the keys that pass through.
        self.roles = {key: None if not role or role.width else role for key, role in given.items()}
        calls = [op for op in self.ops if isinstance(op, SampleCallOp)]
        pairs = (pair for roles in (given, *(op.adds for op in calls)) for pair in roles.items())
        self.coordinates = Coordinates({key: role for key, role in pairs if role and role.width})
        if names["label"] is None and (mixing := [op for op in self.ops if op.mixes_samples]):
            warn(
                f"{mixing[0].name} leaves 'label' as it is, since it is no volume; mix it by the "
                "draw's share and order"
            )
        self.sampler = Sampler(self.nodes)
        # This also refuses keys that no batch could have.
        values = {key: Value(role, 1, key) for key, role in self.roles.items() if role}
        after = roles_of(follow(self.ops, values)[1])
        self.result_roles = {**self.roles, **dict.fromkeys(self.coordinates.roles), **after}
        self.runner = Runner(self.ops, _program_options(options, after, self.coordinates))
        randoms = (index for index, node in enumerate(self.nodes) if node.step._is_random)
        self.first_random = next(randoms, len(self.nodes))
        setting = after, self.runner.options, self.first_random
        self.measurements = {
            index: Measurement(self.ops, index, self.nodes[index].step._queries, *setting)
            for index in self.sampler.measuring
        }
        self._calls_by_sample = bool(calls)
        self._has_others = bool(calls or self.coordinates.roles)

    def after(
        self, count: int, roles: Mapping[str, Role], carried: tuple[Carried, ...]
    ) -> "Engine":
        """The engine that runs all but the first ops, on what those have given."""
        rest = copy.copy(self)
        rest.ops, rest.roles = self.ops[count:], {**self.roles, **roles}
        rest.runner = Runner(rest.ops, self.runner.options._replace(carried=carried))
        return rest

    def read(self, batch: Any) -> Inputs:
        return read_inputs(batch, self.roles, self.layout, self.ops)

    def _others(self, inputs: Inputs) -> Others:
        if not self._has_others:
            return ()
        form = inputs.form
        self.coordinates.check(inputs.given, form.samples, form.is_single)
        others = other_values(inputs.given, inputs.batches, form.samples, form.is_single)
        for key, role in self.coordinates.roles.items() if self._calls_by_sample else ():
            move_in_place(others, key, role, None, form.shape)  # to copies that code may change
        return others

    def draw(self, inputs: Inputs, keys: Keys, grid: GridInfo, locations: Any = None) -> DrawnBatch:
        """Draws for a batch that is at hand, and measures what `locations` do not say."""
        source: AnswerSource = nowhere
        if self.measurements:
            source = from_batch(self.measurements, inputs, self._others(inputs))
        if locations is not None:
            source = from_locations(locations, len(keys), self.coordinates.roles.keys(), source)
        return self.sampler.draw(keys, grid, inputs.form.step_channels, source)

    def run(self, inputs: Inputs, drawn: DrawnBatch | DrawBlock, call: int = 0) -> Any:
        """The result of one call, in the form in which its batch was given."""
        roles = inputs.form.roles
        if inputs.is_one_array and type(drawn) is DrawBlock and not self._has_others:
            return self.runner.run_image(roles, inputs.batches["image"], drawn, call)
        before = self._others(inputs)
        others = list(map(dict, before))
        if isinstance(drawn, DrawBlock):  # whose batches hold no Volumes
            results, reframe = self.runner.run(roles, inputs.batches, drawn, call, others), None
        else:
            results = self.runner.run_drawn(roles, inputs.batches, drawn, others)
            reframe = functools.partial(reframing, self.ops, drawn)
        values = as_given(inputs, *results)
        if others:
            values = changed_values(before, others, inputs.form.is_single) | values
        if self.coordinates.roles:
            sizes = (drawn.drawn if isinstance(drawn, DrawBlock) else drawn).grids[-1].shape
            values |= self.coordinates.results(inputs.given, others, inputs.form.is_single, sizes)
        return outputs(inputs, values, reframe)


def _program_options(
    options: Mapping[str, Any], volumes: Collection[str], coordinates: Coordinates
) -> ProgramOptions:
    given = options["dtype"]
    by_key = given if isinstance(given, Mapping) else {}
    if stray := by_key.keys() - volumes:
        raise ArgumentError(f"dtype: {unknown('volume', min(stray), volumes)}")
    return ProgramOptions(
        options["fuse"],
        as_dtype(given) if isinstance(given, str) else None,
        tuple((key, as_dtype(name)) for key, name in by_key.items()),
        options["label_interpolation"],
        tuple(coordinates.roles.items()),
    )
