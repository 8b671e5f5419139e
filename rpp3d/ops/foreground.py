"""Finds, on the host, where the classes of a label lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.results import empty_result
from rpp3d.geometry.blocks import cut_into_blocks
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.download import host_sample
from rpp3d.kernels.labels.host_search import search_label
from rpp3d.kernels.labels.runs import firsts_of

Locations = Mapping[Any, Ints]  # by class: (K,3) voxels, or (K,6) boxes as start and end


@graph_break
def find_foreground(label: Any, *, components: int | None = None, layout: str = "NCDHW") -> Any:
    """Where each class lies: a dict for a sample or volume, a list of dicts for a batch or list.

    A dict maps each value above 0 in channel 0 to a (K, 3) array of its voxels (d, h, w). A class
    of more than 10,000 voxels gives an evenly spread 10,000, always the same. If all
    channels hold only 0 and 1, as a bool label's do, channel c is class c + 1. Classes without a
    voxel are left out.

    With `components=k`, a class has instead the (K, 6) boxes, start and then exclusive end, of its
    k connected components with the largest boxes, the largest first. Voxels connect through faces.
    This needs SciPy.

    The tables are made on the host, so a label on a GPU is downloaded. A pipeline that is not given
    them searches on the label's own device instead, for just the one location that it draws.
    """
    if components is not None:
        components = integer(components, "components", 1)
    if is_empty_list(label):
        return empty_result(None, layout)
    batch = as_batch(label, layout, "label")
    found = [_of_sample(batch, n, components) for n in range(batch.spec.count)]
    return found if batch.spec.is_list or batch.spec.rank == 5 else found[0]


def _of_sample(batch: Batch, sample: int, components: int | None) -> dict[int, Ints]:
    channels = host_sample(batch, sample)
    if not channels.size:
        return {}
    blocks = cut_into_blocks(channels.shape[1:])
    values, rows = search_label(blocks, lambda box: channels[:, *box], components, sample=sample)
    firsts = firsts_of(values)
    return dict(zip(map(int, values[firsts].tolist()), np.split(rows, firsts[1:]), strict=False))
