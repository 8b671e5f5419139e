"""Plans and runs the kernels that search a label on its own device, and give back a few numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_of
from rpp3d.backends.kernel import MAX_THREADS, Kernel, kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns, Table
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.scratch import downloaded, scratch, uploaded

MOST_LOCATIONS = 10_000  # that one class offers
GOLDEN = (5**0.5 - 1) / 2
MAX_COMPONENT_VOXELS = 2**31 - 1

# The words of a sample's record, and the outcomes of a search, as in search.h.
_CLASS_KEY, _OUTCOME, _FOUND, _RECORD_WORDS = 1, 2, 3, 16
_NOTHING, _SUCCESS, _TABLE_FULL, _NOT_WHOLE = range(4)
_COLLECT, _CHOOSE, _COUNT, _LOCATE = range(4)
_COMPONENT_PHASES = 5
_FIRST_ROOM, _GROWTH = 1 << 10, 16  # for classes or components; a search without enough starts anew
_GPU_BLOCK_VOXELS, _CPU_BLOCK_VOXELS = 1 << 13, 1 << 16
_CPU_BLOCK_ROWS = 64


def pick_foreground(
    label: Batch,
    samples: list[int],
    numbers: Floats,
    components: int | None,
    classes: Sequence[tuple[int, int] | None] | None = None,
) -> list[Any]:
    """What `find_foreground` has at the places that two uniform numbers pick, or None if nothing.

    The first number picks a class, and the second a voxel or box. This waits for the device.
    Or `classes` has each sample's class, as a channel and an integer, or None where it has none.
    """
    label = readable(label)
    spec, rows, room = label.spec, np.array(samples), _FIRST_ROOM
    if not spec.shape[0, 0]:
        return [None] * len(samples)
    while True:
        records = _search(spec, len(samples), room, components)(label, rows, numbers, classes)
        if not any(record[_OUTCOME] == _TABLE_FULL for record in records):
            break
        room *= _GROWTH
    found: list[Any] = []
    for sample, record in zip(samples, records, strict=True):
        if record[_OUTCOME] == _NOT_WHOLE:
            raise not_whole(sample, np.array(record[_CLASS_KEY]).view(np.float64))
        _, _, height, width = spec.shape[sample % len(spec.shape)].tolist()
        row, w = divmod(record[_FOUND], width)
        location = record[_FOUND : _FOUND + 6] if components else (*divmod(row, height), w)
        found.append(location if record[_OUTCOME] == _SUCCESS else None)
    return found


def not_whole(sample: int, value: Any) -> ArgumentError:
    return ArgumentError(
        f"sample {sample} of label holds {value}; expected whole numbers, so round it first"
    )


class _Search:
    """The launches that search `count` samples of a batch, with room for so many classes."""

    def __init__(self, spec: Spec, count: int, room: int, components: int | None) -> None:
        gpu, channels = is_gpu(spec.allocator), int(spec.shape[0, 0])
        voxels = int(spec.shape[:, 1:].prod(axis=1).max())
        block_voxels = _GPU_BLOCK_VOXELS if gpu else _CPU_BLOCK_VOXELS
        blocks, numbers = -(-voxels // block_voxels), np.arange(count)
        self._planes, macros = plane_rows(spec)
        self._records = 8 * _RECORD_WORDS * count
        self._zeros = bytes(self._records + 8 * (channels + room) * count)
        self._bytes = len(self._zeros) + 4 * blocks * count

        def launches(variant: Kernel, shared: Any, jobs: Table, blocks: list[int]) -> list[Launch]:
            jobs["record"] = numbers * 8 * _RECORD_WORDS
            jobs["plane"], jobs["channel_stride"] = self._planes[0], spec.strides[0, 0]
            return [
                Launch(
                    spec.allocator, variant, shared | {"phase": phase}, jobs.copy(), np.array([n])
                )
                for phase, n in enumerate(blocks)
            ]

        variant = kernel("foreground", MOST_LOCATIONS=MOST_LOCATIONS, **macros)
        jobs = variant.jobs(count)
        jobs["present"] = self._records + numbers * 8 * (channels + room)
        jobs["set"] = jobs["present"] + 8 * channels
        jobs["counts"] = len(self._zeros) + numbers * 4 * blocks
        shared = {"slots": room, "channels": channels}
        shared["block_bits"] = block_voxels.bit_length() - 1
        self._by_class = launches(variant, shared, jobs, [blocks, 1, blocks, 1])
        self._by_component: list[Launch] = []
        if components:
            if voxels > MAX_COMPONENT_VOXELS:
                raise ArgumentError(
                    f"the label has {voxels} voxels; the limit for a search of its components is "
                    f"{MAX_COMPONENT_VOXELS}, so pass locations="
                )
            del self._by_class[_COUNT:]
            variant = kernel("components", **macros)
            block_rows = MAX_THREADS if gpu else _CPU_BLOCK_ROWS
            jobs = variant.jobs(count)
            jobs["parents"], jobs["boxes"] = numbers * 4 * voxels, numbers * 24 * room
            self._work_bytes = 4 * voxels * count, 24 * room * count
            shared = {"most_boxes": room, "block_rows": block_rows, "largest": components}
            blocks = -(-int(spec.shape[:, 1:3].prod(axis=1).max()) // block_rows)
            self._by_component = launches(
                variant, shared, jobs, [blocks] * (_COMPONENT_PHASES - 1) + [1]
            )

    def __call__(
        self, label: Batch, samples: Ints, numbers: Floats, classes: Sequence[Any] | None
    ) -> list[list[int]]:
        """Runs the search, and downloads each sample's record."""
        first = self._zeros
        if classes:  # the records are then as CHOOSE would leave them
            chosen = np.zeros((len(samples), _RECORD_WORDS), np.int64)
            chosen[:, :_FOUND] = [(*own, _SUCCESS) if own else (0, 0, _NOTHING) for own in classes]
            first = chosen.tobytes()
        spec, work = label.spec, uploaded(label.spec, first, self._bytes)
        columns: Columns = {}
        if len(self._planes) > 1:
            columns = {
                "plane": self._planes[samples],
                "channel_stride": rows_of(spec.strides, samples)[:, 0],
            }
        columns["plane.src"] = label.starts().take(samples)
        within = np.floor(numbers[:, 1] * MOST_LOCATIONS) * GOLDEN % 1
        own = {
            "class_number": numbers[:, 0],
            "voxel_number": numbers[:, 1],
            "within_stretch": within,
        }
        for phase, launch in list(enumerate(self._by_class))[_COUNT if classes else 0 :]:
            launch.launch_with(
                columns | own if phase in (_CHOOSE, _LOCATE) else columns, label, work
            )
        if self._by_component:
            buffers = [scratch(spec, size) for size in self._work_bytes]
            for launch in self._by_component:
                launch.launch_with(columns | {"box_number": numbers[:, 1]}, label, work, *buffers)
        records = np.frombuffer(downloaded(work, self._records), np.int64)
        found: list[list[int]] = records.reshape(-1, _RECORD_WORDS).tolist()
        return found


_search = cached_on_spec(_Search)


def sample_calls(allocator: MetaAllocator) -> None:
    for dtype, components in (("uint8", 2), ("int16", None)):
        label = as_batch(allocator.array((2, 1, 8, 8, 8), dtype), "NCDHW")
        pick_foreground(label, [0, 1], np.zeros((2, 2)), components)
