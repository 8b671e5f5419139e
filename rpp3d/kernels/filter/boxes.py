"""Chooses the box that a block of a filter makes. See filter.h."""

import functools
from typing import NamedTuple

from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import MAX_THREADS
from rpp3d.backends.launch import block_threads
from rpp3d.kernels.memory_order import channels_lie_last

MAX_MEMBERS = 8  # as in filter.h


class Box(NamedTuple):
    depths: tuple[int, ...]  # to choose from, ascending
    height: int
    width: int
    members: int = 1
    threads: int = 0
    margin: int = 0


class ColumnNeeds(NamedTuple):
    """What a GPU kernel asks of its box, if each of its threads has a `Seat`."""

    depths: tuple[int, ...]
    rows: int  # of each thread
    max_height: int
    max_threads: int = MAX_THREADS
    max_threads_across: int = MAX_THREADS
    margin: int = 0  # columns with threads to each side, unless the box has whole rows
    overlap: int = 0  # columns that the box's own threads make besides
    width_step: int = 1


def is_ragged(src: Spec, dst: Spec) -> bool:
    return any(len(table) > 1 for table in (dst.shape, src.strides, dst.strides))


def bundle_size(src: Spec, dst: Spec) -> int:
    """How many planes a block takes together. Those of unlike samples must not meet."""
    if not (channels_lie_last(src) or channels_lie_last(dst)):
        return 1
    channels = dst.shape[:, 0]
    if not is_ragged(src, dst):
        count = int(channels[0])
        return -(-count // -(-count // MAX_MEMBERS))
    return max(n for n in range(1, MAX_MEMBERS + 1) if not any(channels % n))


def column_box(family: str, dst: Spec, wanted: ColumnNeeds, members: int, measures: bool) -> Box:
    """The box that leaves the fewest threads idle."""
    least = (wanted.width_step + 2 * wanted.margin) * members
    threads, wavefront = (block_threads(dst, family, work) for work in (wanted.max_threads, 1))
    while threads < least:
        threads *= 2
    height, width = (max(n, 1) for n in dst.shape[:, 2:].max(axis=0).tolist())
    return _best_box(height, width, wanted, members, threads, wavefront, measures)


@functools.lru_cache(maxsize=256)
def _best_box(
    height: int,
    width: int,
    wanted: ColumnNeeds,
    members: int,
    most_threads: int,
    wavefront: int,
    measures: bool,
) -> Box:
    def cost(box: Box) -> float:
        # Each row of a box costs about half a cache line more than it holds.
        waste = (wanted.overlap + 16 / members) / box.width * (box.width < width)
        shared_rows = 0.2 * wanted.rows / box.height  # neighbours along H load the same rows
        blocks = -(-height // box.height) * -(-width // box.width)
        return blocks * box.threads * (1 + waste + shared_rows)

    boxes, step = [], wanted.width_step
    widest = max(min(most_threads, wanted.max_threads_across) // members, step)
    for across in range(step, min(widest, width + step - 1) + 1, step):
        margin = wanted.margin * (across < width)
        span = (across + 2 * margin) * members
        groups = min(most_threads // span, -(-min(height, wanted.max_height) // wanted.rows))
        if groups:
            threads = -(-span * groups // wavefront) * wavefront
            if measures:  # moments are merged by halves
                threads = 1 << (threads - 1).bit_length()
            boxes.append(Box(wanted.depths, groups * wanted.rows, across, members, threads, margin))
    return min(boxes, key=cost)
