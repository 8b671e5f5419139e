"""Draws several batches before any is read, and runs them. Only this module looks into Pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpp3d.data.cases import Case, Needs
from rpp3d.data.windows import windows
from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.ahead import DrawBlock
from rpp3d.pipeline.maps import warp_args
from rpp3d.pipeline.one_by_one import leaves_for_all, resample_alike
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.plan import Group, Map, kinds
from rpp3d.pipeline.run import Run
from rpp3d.pipeline.sampler import DrawnBatch
from rpp3d.seeds import Keys
from rpp3d.transforms.intensity import Normalize
from rpp3d.transforms.labels import RemapLabels

_GRAIN = 16  # of staging shapes: each new one costs a plan


class BatchRequest(NamedTuple):
    """One batch: what to read, where to put it, and what then to run."""

    cases: list[Case]
    starts: list[list[int]]
    sizes: list[list[int]]
    staging: tuple[int, ...] | None  # D, H, W of one array for all samples; None for a list
    run: Callable[[Mapping[str, Any]], dict[str, Any]]


class Planner:
    def __init__(self, pipeline: Pipeline) -> None:
        self.roles: Mapping[str, str | None] = pipeline._roles
        self.seed: int | None = pipeline._options["seed"]
        self.channels_last = pipeline._options["layout"] == "NDHWC"
        first = pipeline.steps[0] if pipeline.steps else None
        self._given = pipeline
        self._measured: list[str] = []
        nonzero = None
        if isinstance(first, Normalize) and None in (first.mean, first.std):
            # With statistics given, the step needs no voxel but its own. Each draw gets its cases'.
            self._measured = [name for name in ("mean", "std") if getattr(first, name) is None]
            given = replace(first, **dict.fromkeys(self._measured, 1))  # type: ignore[arg-type]
            pipeline = Pipeline([given, *pipeline.steps[1:]], **pipeline._options)
            nonzero = first.nonzero
        self._pipe, self._largest = pipeline, np.ones(3, np.int64)
        steps: list[Any] = [node.step for node in pipeline._nodes]
        crops = [step for step in steps if getattr(step, "foreground", 0)]
        self.needs = Needs(frozenset(crop.components for crop in crops), nonzero)

    def orders(self, cases: list[Case], keys: Keys, count: int, alike: bool) -> list[BatchRequest]:
        """For batches of `count` ready cases. `alike` says that all cases have one shape."""
        pipe, trace = self._pipe, _draw(self._pipe, cases, keys)
        if self._measured and cases[0].images and trace.drawn[0]:
            mean, std = np.stack([case.statistics for case in cases], axis=1)
            trace.drawn[0].update({n: {"mean": mean, "std": std}[n] for n in self._measured})
        plan = pipe._plan(trace)
        batches = [slice(n, n + count) for n in range(0, len(cases), count)]
        one = self._first_map(plan, trace)
        # Only a step that fixes the size makes one array of cases that differ.
        if one is None or not (alike or one.fixes_size):
            return [self._whole(cases[rows], keys[rows], alike) for rows in batches]
        start, size, placement = windows(
            warp_args(one, pipe._nodes, trace, len(cases)),
            one.border,
            np.array([case.shape for case in cases]),
            trace.grids[one.steps[-1] + 1].shape[0],
        )
        shape = -(-size.max(axis=0).clip(1) // _GRAIN) * _GRAIN
        if isinstance(plan[0], Group) and plan[0].map:  # the spare voxels are never touched
            shape = self._largest = np.maximum(self._largest, shape)
        first = one.steps[0]  # the steps before it run on the staging array
        grids = [
            grid._replace(shape=shape[None]) if n <= first else grid
            for n, grid in enumerate(trace.grids)
        ]
        current = DrawBlock(trace._replace(grids=grids), len(batches), {one: placement})

        def runner(turn: int) -> Callable[[Mapping[str, Any]], Any]:
            return lambda x: Run(plan, pipe._nodes, pipe._read(x), current, turn, pipe._dtype)()

        starts, sizes, staging = start.tolist(), size.tolist(), tuple(shape.tolist())
        return [
            BatchRequest(cases[rows], starts[rows], sizes[rows], staging, runner(turn))
            for turn, rows in enumerate(batches)
        ]

    def _whole(self, cases: list[Case], keys: Keys, alike: bool) -> BatchRequest:
        pipe, trace = self._given, _draw(self._given, cases, keys)
        return BatchRequest(
            cases,
            [[0, 0, 0]] * len(cases),
            [list(case.shape) for case in cases],
            cases[0].shape if alike else None,
            lambda batch: pipe._run(pipe._read(batch), trace),
        )

    def _first_map(self, plan: list[Group | int], trace: DrawnBatch) -> Map | None:
        """The plan's first map, if a box of each volume gives the same result as all of it."""
        nodes = self._pipe._nodes
        for item in plan:
            if not isinstance(item, Group):
                if not isinstance(nodes[item].step, RemapLabels):
                    return None
            elif one := item.map:
                break
            elif any(kind.statistics or kind.position for kind in kinds(item.actions)):
                return None
        else:
            return None
        if any(len(grid.shape) > 1 for grid in trace.grids[one.steps[-1] + 1 :]):
            return None
        if any(len(grid.shape) > 1 for grid in trace.grids):
            other = self._pipe._plan(trace, leaves_for_all(nodes, trace))
            if other is not plan and not resample_alike(plan, other):
                return None
        return one


def _draw(pipe: Pipeline, cases: list[Case], keys: Keys) -> DrawnBatch:
    first = cases[0]
    shapes: Ints = np.array([case.shape for case in cases], np.int64)
    spacing = order = None
    if first.spacing is not None:
        spacing = np.array([case.spacing for case in cases])
        order = np.array([case.orientation for case in cases])
    return pipe._sampler.draw(
        keys,
        sum(first.scans[key].shape[0] for key in first.images) or 1,
        shapes if (shapes != shapes[0]).any() else shapes[:1],
        spacing,
        lambda sample, components: cases[sample].foreground(components),
        order,
    )
