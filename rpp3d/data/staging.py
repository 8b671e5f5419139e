"""Copies the boxes of a batch into the arrays that its Program reads."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.spec import with_channels
from rpp3d.data.devices import Host
from rpp3d.kernels.copy.gather import gather


class Box(NamedTuple):
    """The part of some volumes on the device that one sample of a batch needs."""

    sample: int
    volumes: Mapping[str, Any]
    start: list[int]
    size: list[int]


def slices(start: list[int], size: list[int]) -> tuple[slice, slice, slice]:
    (d, h, w), (depth, height, width) = start, size
    return slice(d, d + depth), slice(h, h + height), slice(w, w + width)


def copy_boxes(boxes: Sequence[Box], batch: Mapping[str, Any], device: Host) -> None:
    """Puts each box at the origin of its sample. The batch holds arrays, or lists of them."""
    distinct = {id(box.volumes): box.volumes for box in boxes}
    if len(boxes) < device.many_boxes:
        for sample, volumes, start, size in boxes:
            part, corner = slices(start, size), slices([0, 0, 0], size)
            for key, own in batch.items():
                target = own[sample] if type(own) is list else own[sample, :, *corner]
                device.copy(volumes[key][:, *part], target)
    else:
        numbers = {name: number for number, name in enumerate(distinct)}
        sources = np.array([numbers[id(box.volumes)] for box in boxes])
        samples, _, starts, sizes = zip(*boxes, strict=True)
        for key, own in batch.items():
            src = as_batch([volumes[key] for volumes in distinct.values()], "NCDHW").take(sources)
            shape = with_channels(src.spec.shape[0, 0], np.array(sizes))
            dst = as_batch(own, "NCDHW").take(np.array(samples)).narrow(None, shape)
            gather(src.narrow(with_channels(0, np.array(starts)), shape), dst)
    device.mark_read([volumes[key] for volumes in distinct.values() for key in batch])
