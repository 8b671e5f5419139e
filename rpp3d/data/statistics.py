"""What steps need to know of all the values in a scan, which is found a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from rpp3d.data.progress import Progress
from rpp3d.data.scans import Scan
from rpp3d.data.store import Entry, Store
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.blocks import box_of, cut_into_blocks
from rpp3d.geometry.parameters import Floats
from rpp3d.io.stored import Array

_PIECE = 1 << 16  # voxels, whose float64 copy stays in the processor's cache


def minima(scan: Scan, store: Store, progress: Progress) -> Floats:
    """The lowest value of each channel, apart from NaN."""

    def measure() -> Floats:
        lowest = [np.fmin.reduce(block, (1, 2, 3)) for block, _ in _blocks(scan, progress)]
        return np.asarray(np.fmin.reduce(lowest), np.float64)

    return _kept(scan, "minima", store, measure)


def moments(scan: Scan, nonzero: bool, store: Store, progress: Progress) -> Floats:
    """Gives the channels' means and deviations as (2, C). A constant one deviates by infinity."""

    def measure() -> Floats:
        count, mean, squares = np.zeros((3, scan.shape[0]))
        for block, repeats in _blocks(scan, progress):
            for c, values in _pieces(block, nonzero):
                if not np.isfinite(values).all():
                    raise ArgumentError(
                        f"{scan.name} holds NaN or infinity, so Normalize has no statistics; "
                        "begin the pipeline with Pointwise(np.nan_to_num)"
                    )
                own = values[0] + (values - values[0]).mean()  # exact if they are all alike
                size, gap = len(values) * repeats, own - mean[c]
                share = size / (count[c] + size)
                squares[c] += np.square(values - own).sum() + gap**2 * count[c] * share
                mean[c] += gap * share
                count[c] += size
        return np.stack([mean, np.where(squares > 0, np.sqrt(squares / count.clip(1)), np.inf)])

    return _kept(scan, "moments" + "-nonzero" * nonzero, store, measure)


def _kept(scan: Scan, what: str, store: Store, measure: Callable[[], Floats]) -> Floats:
    roles = "".join("l" if source.label else "i" for source in scan.sources)
    entry = Entry(scan.sources, what, roles + scan.variant)
    return store.get(entry, measure).copy() if store.lasts(entry) else measure()


def _blocks(scan: Scan, progress: Progress) -> Iterator[tuple[Array, int]]:
    """Each block and how often it counts. One voxel stands for all that were never written."""
    written = scan.written()
    with within(scan.name):
        blocks = cut_into_blocks(scan.shape[1:], scan.chunks, written)
    for number, box in enumerate(blocks.boxes):
        progress.block(scan.name, number, len(blocks.boxes))
        yield scan.view(box_of(*box)), 1
    if voxel := blocks.blank_voxel():
        yield scan.view(voxel), blocks.blank_count


def _pieces(block: Array, nonzero: bool) -> Iterator[tuple[int, Floats]]:
    for channel, volume in enumerate(block):
        values = volume[volume != 0] if nonzero else volume.reshape(-1)
        for start in range(0, len(values), _PIECE):
            yield channel, values[start : start + _PIECE].astype(np.float64)
