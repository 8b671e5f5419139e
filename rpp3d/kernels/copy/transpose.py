"""Plans and runs the tiled copy, for arrays whose axes lie in different orders, and for casts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import AXES, LANES, Spec, alignment_of, rows_of
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.arrange import Axis, axes_of, in_dst_order, merge, single_axis
from rpp3d.kernels.copy.tiles import BOX_AXES, Side, box_axes, shape_box, widest_access
from rpp3d.kernels.elements import ctype

_AXES = 5  # of Shared in transpose.hip
_GPU_TILE_BYTES = 16 << 10
_CPU_TILE_BYTES = 32 << 10
_NARROW_BYTES = 2**30
_LAUNCH_BYTES = 4 << 20  # for a smaller sample, one more launch costs more than tiling saves
_SPARE = "L"  # the lanes of a group of NC4DHW4 that is not full


class _Part(NamedTuple):
    """One launch, for samples with the same sizes and strides."""

    launch: Launch
    samples: Ints | slice
    origins: tuple[int, int]  # within each sample of src and dst
    slots: Ints  # (4,5): moves the columns C, D, H, W to the kernel's axes
    mirror_bits: Ints  # of D, H and W


class Transposition(NamedTuple):
    parts: list[_Part]

    def __call__(
        self,
        src: Batch,
        dst: Batch,
        flags: NDArray[np.bool_] | None = None,
        shift: Ints | None = None,
    ) -> None:
        for launch, samples, origins, slots, mirror_bits in self.parts:
            if flags is None and shift is None and src.offsets is None and dst.offsets is None:
                launch(src, dst)
                continue
            jobs = launch.table()
            if flags is not None:
                jobs["mirror"] = (flags if len(flags) == 1 else flags[samples]).dot(mirror_bits)
            if shift is not None:
                jobs["shift"] = (shift if len(shift) == 1 else shift[samples]).dot(slots)
            if src.offsets is not None:
                jobs["src"] = src.offsets[samples] + origins[0]
            if dst.offsets is not None:
                jobs["dst"] = dst.offsets[samples] + origins[1]
            launch(src, dst, jobs=jobs)


def is_worth_tiling(src: Spec, dst: Spec) -> bool:
    """Whether the tiled copy pays. Unlike samples take a launch each, so they must be large."""
    if all(len(spec.shape) == len(spec.strides) == 1 for spec in (src, dst)):
        return True
    return bool(dst.shape.prod(axis=1).mean() * dst.dtype.size >= _LAUNCH_BYTES)


def transposition(
    dst: Spec,
    src: Spec,
    mirror: str | None = "",
    shifted: str = "",
    whole: bool = True,
    one_by_one: bool = False,
    channels: Ints | None = None,
) -> Transposition:
    """Plans what `gather` does, and a cast too. `mirror` is None if the call brings flags.

    With `whole`, one job may take all samples. `channels` is the true C, if a side is NC4DHW4.
    """
    moved = shifted + ("" if mirror == "" else "DHW")
    parts = []
    for samples, one_src, one_dst in _alike(src, dst):
        together = whole and src.step is not None and dst.step is not None
        together = together and len(samples) == dst.count
        axes = axes_of(one_src, one_dst, moved, False, together)
        pieces: Any = [(axes, (0, 0))]
        if channels is not None:
            pieces = _groups(axes, one_src, one_dst, int(rows_of(channels, samples)[0]))
        for piece, origins in pieces:
            if not all(axis.size[0] for axis in piece):
                continue
            ordered, jobs_of = merge(in_dst_order(piece)), samples[:1] if together else samples
            if len(ordered) > _AXES:
                ordered, jobs_of = merge(in_dst_order(piece[1:])), samples
            starts = src.offsets[jobs_of] + origins[0], dst.offsets[jobs_of] + origins[1]
            rows = slice(None) if len(samples) == dst.count else samples
            launch, slots, bits = _launch(src, dst, ordered, starts, mirror, shifted, one_by_one)
            parts.append(_Part(launch, rows, origins, slots, bits))
    return Transposition(parts)


def _alike(src: Spec, dst: Spec) -> Iterator[tuple[Ints, Spec, Spec]]:
    """Each set of samples that have the same sizes and strides, and specs with just those."""
    tables = [table for spec in (src, dst) for table in (spec.shape, spec.strides)]
    tables += [spec.lane_stride[:, None] for spec in (src, dst) if spec.lane_stride is not None]
    if all(len(table) == 1 for table in tables):
        yield np.arange(dst.count), src, dst
        return
    kinds = np.unique(np.hstack(np.broadcast_arrays(*tables)), axis=0, return_inverse=True)[1]
    for kind in range(kinds.max() + 1):
        samples = np.flatnonzero(kinds == kind)
        yield samples, _one_row(src, samples[:1]), _one_row(dst, samples[:1])


def _one_row(spec: Spec, row: Ints) -> Spec:
    lanes = None if spec.lane_stride is None else rows_of(spec.lane_stride, row)
    shape, strides = rows_of(spec.shape, row), rows_of(spec.strides, row)
    return replace(spec, shape=shape, strides=strides, lane_stride=lanes)


def _groups(
    axes: list[Axis], src: Spec, dst: Spec, channels: int
) -> Iterator[tuple[list[Axis], tuple[int, int]]]:
    """Splits C into groups and lanes: first the full groups, then the one with spare lanes."""
    axes = [axis for axis in axes if axis.letter != "C"]
    (src_group, src_lane), (dst_group, dst_lane) = (
        (LANES * s.strides[:, 0], s.strides[:, 0])
        if s.lane_stride is None
        else (s.strides[:, 0], s.lane_stride)
        for s in (src, dst)
    )
    full, rest = divmod(channels, LANES)
    groups, lanes, used = np.array([full]), np.array([LANES]), np.array([rest])
    across = Axis("", groups, groups, src_group, dst_group, True)
    yield [*axes, across, Axis("", lanes, lanes, src_lane, dst_lane, True)], (0, 0)
    if rest:
        # Spare lanes of src are read and dropped, so that its runs have no gaps.
        size, extent = (used, lanes) if dst.lane_stride is None else (lanes, used)
        origins = full * int(src_group[0]), full * int(dst_group[0])
        yield [*axes, Axis(_SPARE, size, extent, src_lane, dst_lane, False)], origins


def _launch(
    src: Spec,
    dst: Spec,
    axes: list[Axis],
    starts: tuple[Ints, Ints],
    mirror: str | None,
    shifted: str,
    one_by_one: bool,
) -> tuple[Launch, Ints, Ints]:
    # Blocks that run together are then neighbours in both arrays.
    axes = sorted(axes, key=lambda a: min(abs(a.src_stride[0]), abs(a.dst_stride[0])))
    axes += [single_axis() for _ in range(_AXES - len(axes))]
    read, write = sides = _sides(src, dst, axes, starts, shifted)
    gpu, size, lanes = is_gpu(dst.allocator), write.sizes, write.lanes
    tile_bytes = _GPU_TILE_BYTES if gpu else _CPU_TILE_BYTES
    room, quanta = tile_bytes // read.itemsize, [1] * _AXES
    if lanes is not None:
        room, quanta[lanes] = room * size[lanes] // LANES, size[lanes]
    bytewise = any(_grain(side) < side.itemsize for side in sides)
    writes, reads = (
        widest_access(side, size, quanta, room) if gpu and not bytewise else 1
        for side in (write, read)
    )
    box = shape_box(sides, size, quanta, room)
    read_box = [read.sizes[k] if k == lanes else n for k, n in enumerate(box)]
    cells, cell = [0] * _AXES, read.itemsize
    for axis in read.order:
        cells[axis], cell = cell, cell * read_box[axis]
    read_order, write_order = box_axes(box, read), box_axes(box, write)
    spare = lanes is not None and read_box[lanes] < box[lanes]
    if not gpu:  # a plane then has the innermost axes of both sides
        write_order[1:] = sorted(write_order[1:], key=lambda k: k != read_order[0])

    tiles = [-(-n // length) for n, length in zip(size, box, strict=True)]
    inner = write_order[0] if write_order else 0
    runs_on = box[inner] % writes != 0
    between_threads = writes * cells[inner] if box[inner] > writes else 1  # bytes of the buffer
    shared = {
        "read": _walk(read_order, read_box, read.strides, cells),
        "write": _walk(write_order, box, write.strides, cells),
        "src_stride": read.strides,
        "dst_stride": write.strides,
        "size": size,
        "extent": read.sizes,
        "tile": box,
        "tiles": tiles,
        "by_tiles": reciprocal(np.array(tiles)),
        "reads": math.prod(read_box),
        "writes": math.prod(box),
        "lanes": read_box[inner],
        "skew": max((between_threads & -between_threads).bit_length() - 1, 7),
    }
    macros: dict[str, Any] = {"SPARE": spare, "DEPTH": BOX_AXES, "TILE_BYTES": tile_bytes}
    if gpu:
        reach = max(np.abs(side.strides).dot(np.maximum(box, read_box) - 1) for side in sides)
        macros |= {"DEPTH": 2 if len(read_order) <= 2 else BOX_AXES, "RUNS_ON": runs_on}
        macros |= {"BYTEWISE": bytewise, "WIDE": reach >= _NARROW_BYTES}
    else:
        firsts = read_box[read.order[0]], box[inner]
        reads, writes = (n if 2 <= n <= LANES else 0 for n in firsts)
    types = ctype(src.dtype), ctype(dst.dtype)
    if src.dtype == dst.dtype:
        types = (f"u{8 * src.dtype.size}",) * 2
    variant = kernel("transpose", FROM=types[0], TO=types[1], READ=reads, WRITE=writes, **macros)

    slots = np.array([[axis.letter == letter for axis in axes] for letter in AXES], np.int64)
    mirror_bits = slots[1:].dot(1 << np.arange(_AXES))
    jobs = variant.jobs(len(starts[0]))
    jobs["src"], jobs["dst"] = starts
    jobs["mirror"] = sum(int(mirror_bits["DHW".index(letter)]) for letter in mirror or "")
    # Eight loads a thread pay for finding the box.
    threads = block_threads(dst, "transpose", math.prod(read_box) // (8 * reads)) if gpu else 0
    blocks = np.array([math.prod(tiles)])
    launch = Launch(dst.allocator, variant, shared, jobs, blocks, threads, one_by_one)
    return launch, slots, mirror_bits


def _sides(
    src: Spec, dst: Spec, axes: list[Axis], starts: tuple[Ints, Ints], shifted: str
) -> tuple[Side, Side]:
    size, extent, src_stride, dst_stride = (
        [int(getattr(axis, name)[0]) for axis in axes]
        for name in ("size", "extent", "src_stride", "dst_stride")
    )
    lanes = next((k for k, axis in enumerate(axes) if axis.letter == _SPARE), None)

    def order(strides: list[int], sizes: list[int]) -> list[int]:
        """Sorts the axes by their strides, with those that go nowhere last."""
        idle = [(sizes if k == lanes else size)[k] == 1 or not strides[k] for k in range(_AXES)]
        return sorted(range(_AXES), key=lambda k: (idle[k], abs(strides[k])))

    write_order = order(dst_stride, size)
    if lanes is not None and size[lanes] == LANES:  # the kernel finds spare lanes on this axis
        write_order.sort(key=lambda k: k != lanes)
    moves = [bool(axis.letter) and axis.letter in shifted for axis in axes]
    first = alignment_of(src.alignment, starts[0]), alignment_of(dst.alignment, starts[1])
    return (
        Side(order(src_stride, extent), extent, src_stride, src.dtype.size, first[0], moves, lanes),
        Side(write_order, size, dst_stride, dst.dtype.size, first[1], [False] * _AXES, lanes),
    )


def _grain(side: Side) -> int:
    steps = (stride for stride, n in zip(side.strides, side.sizes, strict=True) if n > 1)
    return alignment_of(side.alignment, *steps)


def _walk(
    order: list[int], box: list[int], strides: list[int], cells: list[int]
) -> tuple[Any, ...]:
    """A `Walk` of transpose.hip."""
    unused = BOX_AXES - len(order)
    size = [box[k] for k in order] + [1] * unused
    by_inner = [-(-(2**31) // math.prod(size[:k])) for k in range(BOX_AXES)]
    stride, cell, bit = (
        [values[k] for k in order] + [0] * unused
        for values in (strides, cells, [1 << k for k in range(_AXES)])
    )
    return stride, size, by_inner, cell, bit
