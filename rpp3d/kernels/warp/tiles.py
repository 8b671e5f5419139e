"""Shapes the tile of results that a block of warp.hip makes. Its sides are powers of two."""

import itertools
from typing import Any, NamedTuple

from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import block_threads, is_gpu
from rpp3d.kernels.memory_order import channels_lie_last, fastest_axis
from rpp3d.kernels.passes import Epilogue

STAGE_CELLS = 1024
_STAGE_VOXEL_BYTES = 32
# Of a chain, if a full stage, a block's moments and the job are to fit 48 KB of shared memory.
_MOST_PARAMETERS = 32
_CPU_TILE_BITS = (5, 4, 8)  # a row is one RUN of chain.h
_CPU_ARGMAX_TILE_BITS = (1, 3, 8)  # small, as each row reads all classes
_ARGMAX_LINE_BITS, _ARGMAX_ROW_BITS = 5, 6
_MEASURED_TILE_BYTES = 8192  # keeps a block's moments under 1% of its results
# The longer a thread's line, the more voxels share its sums of a spline, or a stage's terms.
_ELASTIC_STEPS, _COORDINATE_STEPS = 128, 32
# By the source's fastest axis: the axes that the bits of a thread's number go to, from the lowest,
# and those that threads would best step along.
_ORDERS = {"W": ("WWWWHHHD", "DHW"), "H": ("HHHHWWWW", "DHW"), "D": ("DDDDWWWW", "HDW")}
_ALONG_ROWS = "WWWWWHHH"  # where nothing turns, long rows waste fewer parts of cache lines


class Tiling(NamedTuple):
    lanes: int
    bits: tuple[int, ...]  # of the tile's sides
    threads: int
    macros: dict[str, int]
    shared: dict[str, Any]


def tiling(src: Spec, dst: Spec, interpolation: str, epilogue: Epilogue, bends: bool) -> Tiling:
    measures, parameters = epilogue.moments is not None, int(epilogue.macros["PARAMETERS"])
    gpu, interleaved = is_gpu(dst.allocator), channels_lie_last(dst)
    most = min(8, _STAGE_VOXEL_BYTES // dst.dtype.size) if interleaved or not gpu else 4
    if gpu and measures and parameters > _MOST_PARAMETERS:
        most = min(most, _STAGE_VOXEL_BYTES // 2 // dst.dtype.size)
    if gpu and interpolation == "exact" and epilogue.reads_coordinates and not interleaved:
        most = 1  # lanes have no weights to share, and a stage's terms for a line need registers
    counts = (1,) if interpolation == "cubic" else range(1, most + 1)
    lanes = max(n for n in counts if not (dst.shape[:, 0] % n).any())
    if not gpu:
        return Tiling(lanes, _CPU_TILE_BITS, 0, {}, {"tile_bits": _CPU_TILE_BITS})

    fastest = fastest_axis(src)
    staged = 2 if interleaved and lanes > 1 else int(fastest != "W")
    order, directions = _ORDERS[fastest]
    if interpolation == "exact" and fastest == "W":
        order = _ALONG_ROWS
    sizes = dst.shape[:, 1:].max(axis=0).tolist()
    room = {axis: (max(n, 1) - 1).bit_length() for axis, n in zip("DHW", sizes, strict=True)}
    steps = STAGE_CELLS // 256 if staged else 16 if lanes == 1 else 8
    if bends and not staged:
        steps = _ELASTIC_STEPS
    elif epilogue.reads_coordinates and not staged and lanes == 1:
        steps = _COORDINATE_STEPS
    if measures and not staged:
        steps = max(steps, _MEASURED_TILE_BYTES // (256 * dst.dtype.size))
    step_bits = steps.bit_length() - 1
    direction = max(directions, key=lambda axis: min(room[axis], step_bits))
    room[direction] -= (step_bits := min(step_bits, room[direction]))
    threads = block_threads(dst, "warp", 1 << sum(room.values()))

    bits, thread_bit = dict.fromkeys("DHW", 0), [0] * 8
    axes = itertools.chain(order, itertools.cycle(fastest + "WHD"))
    for number in range(threads.bit_length() - 1):
        spare = any(bits[axis] < room[axis] for axis in "DHW")
        axis = next(a for a in axes if bits[a] < room[a] or not spare)
        thread_bit[number] = 1 << bits[axis] + 10 * "WHD".index(axis)
        bits[axis] += 1
    shared: dict[str, Any] = {
        "thread_bit": thread_bit,
        "steps": 1 << step_bits,
        "step": [(axis == direction) << bits[axis] for axis in "DHW"],
        "step_bits": bits[direction],
        "line_axis": "DHW".index(direction),
    }
    bits[direction] += step_bits
    sides = tuple(bits.values())
    shared |= {"tile_bits": sides, "skew": max(sum(sides["DHW".index(fastest) + 1 :]), 5)}
    macros = {"STAGED": staged, "STAGE_CELLS": STAGE_CELLS}
    macros["FIXED_AXIS"] = is_fixed = bends or epilogue.reads_coordinates
    macros["LINE_AXIS"] = shared["line_axis"] * is_fixed
    # More loads in flight would cost the registers that keep other threads running.
    words = lanes * -(-max(src.dtype.size, dst.dtype.size) // 4)
    only_takes = interpolation == "exact" and lanes <= 2 and not staged
    macros["TAKEN"] = 8 if only_takes else 2 if words > 4 else 4
    macros["BLENDED"] = 1 + (words <= {"cubic": 0, "label": 2}.get(interpolation, 4))
    return Tiling(lanes, sides, threads, macros, shared)


def argmax_tiling(dst: Spec) -> Tiling:
    """On a GPU, the threads of a block lie along W and D, and each has a line along H."""
    if not is_gpu(dst.allocator):
        return Tiling(1, _CPU_ARGMAX_TILE_BITS, 0, {}, {"tile_bits": _CPU_ARGMAX_TILE_BITS})
    deep, _, wide = ((max(n, 1) - 1).bit_length() for n in dst.shape[:, 1:].max(axis=0).tolist())
    threads = block_threads(dst, "warp", 1 << deep + wide)
    total = threads.bit_length() - 1
    along_w = min(wide, total, max(_ARGMAX_ROW_BITS, total - deep))
    bits = (total - along_w, _ARGMAX_LINE_BITS, along_w)
    return Tiling(1, bits, threads, {}, {"tile_bits": bits})
