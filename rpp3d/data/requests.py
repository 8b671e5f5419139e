"""Draws several batches before any is read, and says what to read for each and how to run it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpp3d.data.cases import Case, grid_of
from rpp3d.data.preparation import Preparation
from rpp3d.errors import ArgumentError
from rpp3d.io.space import upright
from rpp3d.pipeline.answers import from_locations, from_tables
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.volumes import reframing
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.regions import input_regions
from rpp3d.program.roles import MINIMUM
from rpp3d.seeds import Keys

EXTRAS = ("ids", "draw", "affine")
_GRAIN = 16  # of staging shapes: each new one costs a plan


class BatchRequest(NamedTuple):
    """One batch: what to read, where to put it, and what then to run."""

    cases: list[Case]
    starts: list[list[int]]
    sizes: list[list[int]]
    staging: tuple[int, ...] | None  # D, H, W of one array for all samples; None for a list
    run: Callable[[Mapping[str, Any]], dict[str, Any]]


class Requester:
    def __init__(
        self, preparation: Preparation, cases: list[Case], extras: tuple[str, ...]
    ) -> None:
        self._preparation, self._largest = preparation, np.ones(3, np.int64)
        if taken := {*cases[0].scans, *cases[0].others}.intersection(extras):
            raise ArgumentError(f"extras has {min(taken)!r}, and so do the cases; rename their key")
        self._records = "draw" in extras or "affine" in extras
        self._extras = extras
        engine = preparation.whole
        self._have_one_shape = len({case.shape for case in cases}) == 1 and all(
            getattr(engine.nodes[index].op, "fixes_size", False) for index in engine.measurements
        )

    def _are_alike(self, cases: list[Case]) -> bool:
        """Whether these cases reach the first map with one shape, whatever is in them."""
        if self._preparation.is_split:
            return len({case.stored_shape for case in cases}) == 1
        return self._have_one_shape

    def requests(self, cases: list[Case], keys: Keys, count: int) -> list[BatchRequest]:
        """Draws for ready cases, and gives a request for each batch of `count` of them."""
        preparation, calls = self._preparation, len(cases) // count
        engine, given = preparation.boxes, preparation.given
        batches = [slice(n, n + count) for n in range(0, len(cases), count)]
        if preparation.is_late:
            return [self._whole(cases[rows], keys[rows]) for rows in batches]
        drawn = self._draw(engine, cases, keys)
        if given and cases[0].images and drawn.params[0]:
            mean, std = np.stack([case.statistics for case in cases], axis=1)
            drawn.params[0].update({n: {"mean": mean, "std": std}[n] for n in given.names})
        block = engine.runner.block(drawn, calls)
        if not (regions := block and input_regions(block, self._are_alike(cases))):
            if calls == 1:
                return [self._whole(cases, keys)]
            # One case that is thinner than a crop should not cost the other batches their boxes.
            return [self.requests(cases[rows], keys[rows], count)[0] for rows in batches]
        for key in cases[0].minima:
            regions.block.tables[MINIMUM, key] = np.stack([case.minima[key] for case in cases])
        widest = regions.size.max(axis=0).clip(1)
        shape = np.where(widest > 1, -(-widest // _GRAIN) * _GRAIN, 1)
        if not regions.reads_all:  # the spare voxels are never touched
            shape = self._largest = np.maximum(self._largest, shape)
        starts, sizes, staging = (
            regions.start.tolist(),
            regions.size.tolist(),
            tuple(shape.tolist()),
        )

        def run(call: int, batch: Mapping[str, Any]) -> Any:
            result = engine.run(engine.read(batch), regions.block, call)
            if self._records:
                result |= self._recorded(cases[batches[call]], drawn.of(batches[call]))
            return result

        return [
            BatchRequest(
                cases[rows], starts[rows], sizes[rows], staging, functools.partial(run, call)
            )
            for call, rows in enumerate(batches)
        ]

    def _whole(self, cases: list[Case], keys: Keys) -> BatchRequest:
        preparation = self._preparation
        engine = preparation.boxes if preparation.is_split else preparation.whole
        drawn = None if preparation.is_late else self._draw(preparation.whole, cases, keys)

        def run(batch: Mapping[str, Any]) -> Any:
            inputs = engine.read(batch)
            own = drawn or engine.draw(inputs, keys, grid_of(cases), _locations(cases))
            return engine.run(inputs, own) | (self._recorded(cases, own) if self._records else {})

        sizes = [list(case.stored_shape) for case in cases]
        stacks = self._are_alike(cases) and not (drawn and len(drawn.grids[-1].shape) > 1)
        return BatchRequest(
            cases, [[0, 0, 0]] * len(cases), sizes, cases[0].stored_shape if stacks else None, run
        )

    def _draw(self, engine: Engine, cases: list[Case], keys: Keys) -> DrawnBatch:
        source = from_tables(
            self._preparation.whole.measurements,
            lambda drawn, query, n: cases[n].tables[len(drawn.params), query].rows(),
        )
        if locations := _locations(cases):
            source = from_locations(locations, len(cases), engine.coordinates.roles.keys(), source)
        return engine.sampler.draw(keys, grid_of(cases), self._preparation.channels, source)

    def _recorded(self, cases: list[Case], drawn: DrawnBatch) -> dict[str, Any]:
        """The draw and the affines, as a direct call on the whole cases has them."""
        engine, given = self._preparation.whole, self._preparation.given
        extras: dict[str, Any] = {}
        if "draw" in self._extras:
            if given:
                first = {k: v for k, v in drawn.params[0].items() if k not in given.names}
                drawn = drawn._replace(params=[first, *drawn.params[1:]])
            channels = sum(cases[0].scans[key].shape[0] for key in cases[0].images)
            extras["draw"] = replace(engine.sampler.record(drawn), channels=channels or 1)
        if "affine" in self._extras:
            affines = [upright((1, 1, 1)) if c.affine is None else c.affine for c in cases]
            extras["affine"] = np.array(affines) @ reframing(engine.ops, drawn)
        return extras


def _locations(cases: list[Case]) -> list[Any] | None:
    return None if cases[0].locations is None else [case.locations for case in cases]
