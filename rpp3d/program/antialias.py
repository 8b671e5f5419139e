"""The passes of a resize that filters, which are one for each axis that changes."""

import itertools

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import Blueprint
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.kernels.warp.antialias import resize_filtered
from rpp3d.program.planner import Planner, State


def plan_antialias(
    key: str, name: str, interpolation: str, result: Blueprint, planner: Planner
) -> None:
    """Adds the passes that resize one volume, for the step of this name."""
    changes = (planner.slots[key].spec.shape != result.spec.shape).any(axis=0)[1:]
    axes = list(itertools.compress(SPATIAL, changes)) or SPATIAL[:1]

    def launch(src: Batch, dst: Batch, _: State) -> None:
        if dst.spec.is_list and not src.spec.is_list:  # so that it may differ in size on the way
            src = as_batch([src.value[n] for n in range(src.spec.count)], src.spec.layout)
        resize_filtered(src, dst, interpolation)

    words = [f"resample ({interpolation}, antialiased) along {axis}: {name}" for axis in axes]
    planner.write(key, words, result, launch)
