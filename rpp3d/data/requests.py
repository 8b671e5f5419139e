"""Draws several batches before any is read, and says what to read for each and how to run it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.data.cases import Case, Needs, Search
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.foreground import from_tables
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.drawn import DrawnBatch, GridInfo, folded
from rpp3d.program.ops import Value, channel_counts, follow
from rpp3d.program.regions import input_regions
from rpp3d.seeds import Keys

_GRAIN = 16  # of staging shapes: each new one costs a plan


class BatchRequest(NamedTuple):
    """One batch: what to read, where to put it, and what then to run."""

    cases: list[Case]
    starts: list[list[int]]
    sizes: list[list[int]]
    staging: tuple[int, ...] | None  # D, H, W of one array for all samples; None for a list
    run: Callable[[Mapping[str, Any]], dict[str, Any]]


class Requester:
    def __init__(self, pipeline: Pipeline) -> None:
        steps, options = pipeline.steps, pipeline.options
        self._on_whole = self._on_boxes = Engine(steps, options)
        self.roles, self.channels_last = self._on_whole.roles, options["layout"] == "NDHWC"
        # With its statistics given, a leading step needs no voxel but its own.
        self._given = steps[0]._with_given_statistics() if steps else None
        if self._given:
            self._on_boxes = Engine([self._given.step, *steps[1:]], options)
        self._largest = np.ones(3, np.int64)
        # After outside code, only the patch's own whole volumes show where the foreground is.
        measurements = self._on_whole.measurements
        self._searches_late = any(measurement.since for measurement in measurements.values())
        searches = {}
        for index, measurement in () if self._searches_late else measurements.items():
            crop: Any = self._on_whole.nodes[index].step
            searches[index] = Search(crop.components, measurement if measurement.ops else None)
        self.needs = Needs(searches, self._given)

    def requests(
        self, cases: list[Case], keys: Keys, count: int, alike: bool
    ) -> list[BatchRequest]:
        """For batches of `count` ready cases. `alike` says that all cases have one shape."""
        engine, calls = self._on_boxes, len(cases) // count
        batches = [slice(n, n + count) for n in range(0, len(cases), count)]
        if self._searches_late:
            return [self._whole(cases[rows], keys[rows], alike) for rows in batches]
        drawn = self._draw(engine, cases, keys)
        if self._given and cases[0].images and drawn.params[0]:
            mean, std = np.stack([case.statistics for case in cases], axis=1)
            drawn.params[0].update({n: {"mean": mean, "std": std}[n] for n in self._given.names})
        block = engine.runner.block(drawn, calls)
        if not (regions := block and input_regions(block, alike)):
            if calls == 1:
                return [self._whole(cases, keys, alike)]
            # One case that is thinner than a crop should not cost the other batches their boxes.
            return [self.requests(cases[rows], keys[rows], count, alike)[0] for rows in batches]
        shape = -(-regions.size.max(axis=0).clip(1) // _GRAIN) * _GRAIN
        if not regions.reads_all:  # the spare voxels are never touched
            shape = self._largest = np.maximum(self._largest, shape)
        starts, sizes, staging = (
            regions.start.tolist(),
            regions.size.tolist(),
            tuple(shape.tolist()),
        )

        def run(call: int, batch: Mapping[str, Any]) -> Any:
            return engine.run(engine.read(batch), regions.block, call)

        return [
            BatchRequest(
                cases[rows], starts[rows], sizes[rows], staging, functools.partial(run, call)
            )
            for call, rows in enumerate(batches)
        ]

    def _whole(self, cases: list[Case], keys: Keys, alike: bool) -> BatchRequest:
        engine = self._on_whole
        drawn = None if self._searches_late else self._draw(engine, cases, keys)

        def run(batch: Mapping[str, Any]) -> Any:
            inputs = engine.read(batch)
            return engine.run(inputs, drawn or engine.draw(inputs, keys, _grid(cases)))

        sizes = [list(case.shape) for case in cases]
        return BatchRequest(
            cases, [[0, 0, 0]] * len(cases), sizes, cases[0].shape if alike else None, run
        )

    def _draw(self, engine: Engine, cases: list[Case], keys: Keys) -> DrawnBatch:
        roles: Any = self.roles
        values = {
            key: Value(roles[key], scan.shape[0], key) for key, scan in cases[0].scans.items()
        }
        channels = channel_counts(follow(engine.ops, values)[0])
        source = from_tables(lambda step, n: cases[n].foreground(self.needs.searches[step]))
        return engine.sampler.draw(keys, _grid(cases), channels, source)


def _grid(cases: list[Case]) -> GridInfo:
    shapes = folded(np.array([case.shape for case in cases], np.int64))
    if cases[0].spacing is None:
        return GridInfo(shapes)
    spacing, order = zip(*((case.spacing, case.orientation) for case in cases), strict=True)
    affines = np.array([case.affine for case in cases])
    return GridInfo(shapes, np.array(spacing), np.array(order), affine=affines)
