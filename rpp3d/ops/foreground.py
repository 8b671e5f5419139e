"""Finds, on the host, where the classes of a label lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.results import empty_result
from rpp3d.arrays.types import Array
from rpp3d.geometry.blocks import cut_into_blocks
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.download import host_sample
from rpp3d.kernels.labels.host_search import search_label
from rpp3d.kernels.labels.runs import firsts_of

Locations = Mapping[Any, Ints]  # by class: (K,3) voxels, or (K,6) boxes as start and end


@graph_break
def find_foreground(
    label: Array | Sequence[Array], *, components: int | None = None, layout: Layout = "NCDHW"
) -> dict[int, Ints] | list[dict[int, Ints]]:
    """Finds where each class of a label lies, for a pipeline's `locations=`.

    A sample or a bare volume gives a dict, and a batch or a list gives a list of dicts. A dict maps
    each value above 0 in channel 0 to a (K, 3) array of its voxels (d, h, w). A class of more than
    10,000 voxels gives an evenly spread 10,000, always the same. If all channels hold only 0 and
    1, as those of a bool label do, channel c is class c + 1. Classes without a voxel are left out.

    The tables are made on the host, so a label on a GPU is downloaded. A pipeline that is not given
    them searches on the label's own device instead, for just the one location that it draws.

    Args:
        label: An array or a list of arrays. Of a Volume, pass its `data`.
        components: If given, a class has instead the (K, 6) boxes of so many of its connected
            components: those with the largest boxes, the largest first. A box is a start and an
            exclusive end. Voxels connect through their faces. This needs SciPy.
        layout: As for all functions; see `help(rpp3d)`.

    >>> found = T.find_foreground(np.uint8([[[0, 2, 2, 5]]]))
    >>> {value: voxels.tolist() for value, voxels in found.items()}
    {2: [[0, 0, 1], [0, 0, 2]], 5: [[0, 0, 3]]}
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
