"""Plans and runs edit_boxes.hip, as the stencils that change boxes and sections of some planes."""

import enum
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_of
from rpp3d.backends.kernel import Kernel, kernel
from rpp3d.backends.launch import Launch
from rpp3d.backends.tables import Table, reciprocal
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.elements import FLOAT32, ctype
from rpp3d.kernels.filter.dense import DenseFilter
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.scratch import scratch, uploaded
from rpp3d.seeds import mix

MAX_BOX_VOXELS = 2**31 - 1


class Edit(enum.IntEnum):
    """What becomes of a box. The numbers are those of edit_boxes.hip."""

    FILL = 0
    FLATTEN = 1
    SHUFFLE = 2
    TEAR = 3


class EditedBoxes(DenseFilter):
    """Takes each plane's seed, and the starts and sizes of the boxes that are edited in turn."""

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, edit: Edit) -> None:
        super().__init__(src, dst, epilogue, ("copy, and change its boxes",))
        self._edit = edit

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Any) -> None:
        seeds, start, size = values
        start, size = (value.reshape(len(seeds), -1, 3).astype(np.int64) for value in (start, size))
        shape = dst.spec.shape[:, None, 1:]
        end, start = (start + size).clip(0, shape), start.clip(0, shape)
        boxes = _new_boxes(start, np.maximum(end - start, 0), self._edit)
        box_numbers = np.arange(start.shape[1], dtype=np.uint64)
        numbers = channels.astype(np.uint64) << np.uint64(32) | box_numbers
        boxes["key"] = mix(mix(seeds.astype(np.uint64)) + numbers)[..., None].view(np.uint32)
        gather(src, dst)
        _edit(dst, np.arange(len(seeds)), boxes)


class EditedSections(DenseFilter):
    """Takes for each section along `axis` its Edit or −1, a value, a lift and a tear's ends.

    A tear runs across the section, between points that are given as shares of the two other sides.
    Its sides move `apart` voxels each, and its gap is as wide.
    """

    FIELDS = 7

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, axis: int, apart: int) -> None:
        super().__init__(src, dst, epilogue, ("copy, and change its sections",))
        self._axis, self._apart = axis, apart

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Floats) -> None:
        gather(src, dst)
        table, axis = values[0].reshape(len(channels), -1, self.FIELDS), self._axis
        exists = np.arange(table.shape[1]) < dst.spec.shape[:, 1 + axis, None]
        planes, sections = np.nonzero((table[:, :, 0] >= 0) & exists)
        if not len(planes):
            return
        rows, size = table[planes, sections], np.empty((len(planes), 3), np.int64)
        size[:], start = rows_of(dst.spec.shape, planes)[:, 1:], np.zeros_like(size)
        start[:, axis], size[:, axis] = sections, 1
        boxes = _new_boxes(start, size, rows[:, 0])
        within = [a for a in range(3) if a != axis]
        begin, end = rows[:, 3:].reshape(-1, 2, 2).swapaxes(0, 1) * (size[:, within] - 1)
        normal = (end - begin)[:, ::-1] * (1, -1)
        normal /= np.maximum(np.linalg.norm(normal, axis=1, keepdims=True), 1e-9)
        boxes["value"], boxes["lift"] = rows[:, 1:3].T
        boxes["shift"][:, within] = np.rint(normal * self._apart)
        normal /= self._apart / 2
        boxes["normal"][:, within], boxes["offset"] = normal, (normal * begin).sum(axis=1)
        _edit(dst, planes, boxes[:, None])


def _kernel(real: DType) -> Kernel:
    return kernel("edit_boxes", REAL=ctype(real))


def check_box_sizes(size: Ints) -> None:
    """Refuses boxes or sections whose voxels the kernel cannot number."""
    if (voxels := size.prod(axis=-1).max()) > MAX_BOX_VOXELS:
        raise ArgumentError(f"a box or section has {voxels} voxels; the limit is {MAX_BOX_VOXELS}")


def _new_boxes(start: Ints, size: Ints, edit: Any) -> Table:
    check_box_sizes(size)
    boxes = np.zeros(start.shape[:-1], _kernel(FLOAT32).struct("Box"))
    boxes["start"], boxes["size"], boxes["edit"] = start, size, edit
    boxes["by_height"], boxes["by_width"] = reciprocal(size[..., 1]), reciprocal(size[..., 2])
    return boxes


def _edit(dense: Batch, planes: Ints, boxes: Table) -> None:
    """Edits each row of `boxes` as one job, in one of the `planes`. No two jobs may overlap."""
    spec, item = dense.spec, dense.spec.dtype.size
    launch = _plan(spec, 1 << (len(planes) - 1).bit_length())
    jobs = launch.table()[: len(planes)]
    room = (boxes["size"].prod(axis=2) * (boxes["edit"] >= Edit.SHUFFLE)).max(axis=1) * item
    jobs["plane"], jobs["spare"] = dense.starts()[planes], np.cumsum(room) - room
    jobs["boxes"], jobs["count"] = np.arange(len(jobs)) * boxes[0].nbytes, boxes.shape[1]
    jobs["stride"] = rows_of(spec.strides, planes)[:, 1:3] // item
    launch(dense, uploaded(spec, boxes.tobytes()), scratch(spec, int(room.sum())), jobs=jobs)


@cached_on_spec
def _plan(spec: Spec, most_jobs: int) -> Launch:
    variant = _kernel(spec.dtype)
    return Launch(spec.allocator, variant, {}, variant.jobs(most_jobs), np.ones(1, np.int64))


def sample_calls(allocator: MetaAllocator) -> None:
    x, box = as_batch(allocator.array((1, 1, 8, 8, 8), "float32"), "NCDHW"), np.ones((1, 1, 3), int)
    _edit(x, np.zeros(1, np.int64), _new_boxes(box, box, Edit.FLATTEN))
