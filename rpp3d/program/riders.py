"""The ops on intensities that ride on the chain of one image, and the values that they give it."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.chain import Chain, ChainValues
from rpp3d.program.drawn import DrawBlock
from rpp3d.program.maps import mirrored
from rpp3d.program.ops import ResampleOp, StageOp
from rpp3d.program.planner import Planner

_AXIS_BITS = np.array([[1], [2], [4]])


class Rider(NamedTuple):
    """An op in the chain of one image."""

    op: StageOp
    first: int  # the number of its first stage
    bits: Ints  # of its stages
    channels: slice | None  # the image's part of the op's parameters, if there are other images
    is_optional: bool


def riders_of(key: str, ops: Sequence[StageOp], planner: Planner) -> list[Rider]:
    """Those of the ops that work on this image, in their order."""
    riders, first = [], 0
    for op in ops:
        if key in (keys := op.inputs(planner.roles)):
            channels = channels_of(key, keys, planner) if len(keys) > 1 else None
            bits = np.array(2 ** len(op.kinds) - 1 << first)
            is_optional = not (op.is_certain and op.takes_all_channels)
            riders.append(Rider(op, first, bits, channels, is_optional))
            first += len(op.kinds)
    return riders


def channels_of(key: str, keys: list[str], planner: Planner) -> slice:
    """Where the channels of one image lie among those of several."""
    counts = [int(planner.slots[own].spec.shape[0, 0]) for own in keys[: keys.index(key) + 1]]
    return slice(sum(counts[:-1]), sum(counts))


def optional_bits(riders: list[Rider]) -> int:
    """A bit for each stage that a plane may skip."""
    return sum(int(rider.bits) for rider in riders if rider.is_optional)


def bind(
    chain: Chain, riders: list[Rider], late_flips: Sequence[ResampleOp], dst: Spec, block: DrawBlock
) -> list[ChainValues]:
    """The chain's values for each call of a block."""
    stages: list[tuple[int, Stage]] = []
    bits: Any = None
    drawn, mirror = block.drawn, None
    if chain.form.optional:
        bits = np.empty((drawn.samples, dst.shape[0, 0]), np.int64)
        bits.fill(2 ** len(chain.form.kinds) - 1 - chain.form.optional)
    all_params, shape = drawn.params, dst.shape[:, 1:]
    for op, first, own_bits, channels, is_optional in riders:
        if not (params := all_params[op.index]):
            continue
        if channels:
            params = {
                name: v[:, channels] if v.ndim > 1 and v.shape[1] > 1 else v
                for name, v in params.items()
            }
        stages += enumerate(op.stages(params, shape), first)
        if is_optional:
            on = params["on"][:, None]
            bits += own_bits * (on if op.takes_all_channels else on & params["channels"])
    if chain.form.mirrored:
        flags = functools.reduce(np.logical_xor, [mirrored(drawn, op) for op in late_flips])
        mirror = flags.dot(_AXIS_BITS)
    return chain.bind(stages, block.calls, bits, mirror)
