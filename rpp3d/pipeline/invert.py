"""Takes volumes back through a plan's maps."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.labels.lookup import relabel
from rpp3d.pipeline.buffers import joined, new_batch, parts
from rpp3d.pipeline.inputs import Inputs, as_given, outputs
from rpp3d.pipeline.maps import (
    Swaps,
    WarpArgs,
    composed,
    exchanges,
    label_swaps,
    snapped,
    warp_args,
)
from rpp3d.pipeline.plan import Group, Map
from rpp3d.pipeline.resample import resample
from rpp3d.pipeline.sampler import DrawnBatch, Node
from rpp3d.transforms.affine import RandomElastic, RandomFlip
from rpp3d.transforms.control import Lambda
from rpp3d.transforms.fields import fill_for


def check_invertible(nodes: tuple[Node, ...]) -> None:
    for node in nodes:
        if isinstance(node.step, RandomElastic | Lambda):
            raise ArgumentError(f"{node.name} cannot be undone; pass skip=True to undo the rest")


def invert(
    plan: list[Group | int],
    nodes: tuple[Node, ...],
    inputs: Inputs,
    trace: DrawnBatch,
    fill: Any,
    swap_channels: Swaps | None,
) -> Any:
    maps = [item.map for item in plan if isinstance(item, Group) and item.map]
    results = {}
    for key, batch in inputs.batches.items():
        role, batch = inputs.roles[key], readable(batch)
        for one in reversed(maps):
            batch = _back(one, nodes, trace, batch, role, fill_for(fill, role), swap_channels)
        results[key] = as_given(inputs, key, batch.value)
    return outputs(inputs, results)


def _back(
    one: Map,
    nodes: tuple[Node, ...],
    trace: DrawnBatch,
    src: Batch,
    role: str,
    fill: float,
    swap_channels: Swaps | None,
) -> Batch:
    count, shapes = src.spec.count, trace.grids[one.steps[0]].shape
    try:
        back = snapped(np.linalg.inv(composed(trace, one.steps, count))[:, :3])
    except np.linalg.LinAlgError:
        raise ArgumentError("a drawn shear flattens the volume, so it cannot be undone") from None
    channels = None
    if swap_channels and (role != "label" or src.spec.shape[0, 0] > 1):
        flips = {n: swap_channels for n in one.steps if isinstance(nodes[n].step, RandomFlip)}
        channels = _channels(trace, flips, count, int(src.spec.shape[0, 0]))
    interpolation = "exact" if one.exact else "label" if role == "label" else "linear"
    batch = _warped(src, shapes, back, interpolation, fill, channels)
    if (box := warp_args(one, nodes, trace, count).box) is not None:  # what padding hid was cut too
        still = WarpArgs(np.tile(np.eye(3, 4), (count, 1, 1)), np.ones(count, bool), box)
        batch = _warped(batch, shapes, still, "exact", fill, None)
    if role == "label" and channels is None and (swaps := label_swaps(one.steps, nodes)):
        keys, values = exchanges(trace, swaps, count)
        relabel(batch, batch, keys, np.array(keys)[values.argsort(axis=1)])
    return batch


def _channels(trace: DrawnBatch, flips: dict[int, Swaps], count: int, channels: int) -> Ints:
    """(N,C): where each channel has gone."""
    keys, values = exchanges(trace, flips, count)
    if keys and not 0 <= keys[0] <= keys[-1] < channels:
        raise BoundsError(
            f"swap_channels names {keys}, and there are {channels} channels, counted from 0"
        )
    order = np.tile(np.arange(channels), (count, 1))
    order[:, list(keys)] = values
    return order


def _warped(
    src: Batch,
    shapes: Ints,
    placement: WarpArgs,
    interpolation: str,
    fill: float,
    channels: Ints | None,
) -> Batch:
    if len(shapes) > 1 and not src.spec.is_list:
        src = as_batch([src.value[n] for n in range(src.spec.count)], src.spec.layout)
    results = []
    for rows, part, shape in parts(src, shapes, False):
        results.append(dst := new_batch(part.spec, shape, src.spec.dtype))
        if not dst.spec.is_empty:
            order = None if channels is None else channels[rows]
            resample(part, dst, placement.of(rows), interpolation, "hard", fill, None, order)
    return joined(results, src, shapes, False)
