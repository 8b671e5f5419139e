"""Runs a list sample by sample, where its samples need different plans.

A crop has a border only for a sample that is smaller than it, and a border can end a map. With one
plan for all, such a sample would change the others' results.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rpp3d.ops.concat import concat
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.inputs import Inputs, outputs
from rpp3d.pipeline.plan import Group
from rpp3d.pipeline.sampler import DrawnBatch, Node
from rpp3d.transforms.step import Spatial

Plan = list[Group | int]


def leaves_for_all(nodes: tuple[Node, ...], trace: DrawnBatch) -> tuple[bool, ...]:
    """Which steps read outside every sample."""
    return tuple(
        reads_outside
        and isinstance(step := node.step, Spatial)
        and all(step._reads_outside(row) for row in grid.shape)
        for node, reads_outside, grid in zip(nodes, trace.reads_outside, trace.grids, strict=False)
    )


def resample_alike(one: Plan, other: Plan) -> bool:
    """Whether both make the same maps, leaving aside those that only copy."""
    maps = [[g.map for g in plan if isinstance(g, Group) and g.map] for plan in (one, other)]
    first, second = ([m.steps for m in found if not m.exact] for found in maps)
    return first == second


def run_one_by_one(apply: Callable[[Draw, Any], Any], draw: Draw, inputs: Inputs) -> Any:
    given = inputs.given if isinstance(inputs.given, Mapping) else {"image": inputs.given}
    results = []
    for n in range(inputs.count):
        rows = slice(n, n + 1)
        steps = tuple(
            (name, {k: v[rows] for k, v in values.items()}) for name, values in draw.steps
        )
        spacing = None if draw.spacing is None else draw.spacing[rows]
        own = replace(draw, shapes=draw.shapes[rows], spacing=spacing, steps=steps)
        results.append(apply(own, {key: given[key][rows] for key in inputs.roles}))
    return outputs(
        inputs, {key: _joined([result[key] for result in results]) for key in results[0]}
    )


def _joined(parts: list[Any]) -> Any:
    if type(parts[0]) is tuple:
        return tuple(_joined(list(level)) for level in zip(*parts, strict=True))
    if type(parts[0]) is list or len({tuple(part.shape) for part in parts}) > 1:
        return [part[0] for part in parts]
    return concat(parts, 0)
