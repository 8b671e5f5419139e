"""Plans and runs morphology.hip and drop_component.hip, which edit a label's masks in place."""

from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_of
from rpp3d.backends.kernel import MAX_THREADS, kernel
from rpp3d.backends.launch import Launch
from rpp3d.backends.tables import Table
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.scratch import scratch
from rpp3d.seeds import Keys

# For each operation, whether each of its moves erodes.
OPERATIONS = {"dilate": (False,), "erode": (True,), "close": (False, True), "open": (True, False)}
MAX_RADIUS = 15
MAX_VOXELS = 2**31 - 1
_MOST_BYTES = 256 << 20  # for the masks whose components are found together, unless one needs more
_MOVES = np.array([len(moves) for moves in OPERATIONS.values()])
_ERODES = np.array([(moves[0], moves[-1]) for moves in OPERATIONS.values()])


class Masks(NamedTuple):
    """Some masks of a label. Each field has a row for each."""

    sample: Ints
    channel: Ints
    value: Keys  # the `fill_pattern` of the mask's class, or 0 if it is all voxels above 0

    def of(self, rows: Any) -> "Masks":
        return Masks._make(field[rows] for field in self)


def check_size(label: Spec) -> None:
    if (voxels := label.shape[:, 1:].prod(axis=1).max()) > MAX_VOXELS:
        raise ArgumentError(f"the label has {voxels} voxels; the limit is {MAX_VOXELS}")


def morph(label: Batch, masks: Masks, operations: Ints, sides: Ints, is_exclusive: bool) -> None:
    """Applies one of OPERATIONS, with a ball of some side, to masks that lie in different samples.

    If it `is_exclusive`, a voxel that a mask gains is cleared in the label's other channels.
    """
    launches = _plan(label.spec, "morphology", _rounded_up(len(operations)))
    jobs, shape = _jobs(launches[0], label, masks), rows_of(label.spec.shape, masks.sample)
    jobs["depth"], jobs["row_words"], jobs["words"] = shape[:, 1], *_words(shape)
    jobs["bits"] = 12 * (np.cumsum(jobs["words"]) - jobs["words"])
    jobs["channel_stride"] = rows_of(label.spec.strides, masks.sample)[:, 0]
    jobs["channel"], jobs["rivals"] = masks.channel, shape[:, 0] * is_exclusive
    jobs["side"] = np.where(_MOVES[operations, None] > (0, 1), sides[:, None], 1)
    jobs["erodes"] = _ERODES[operations]
    bits = scratch(label.spec, 12 * int(jobs["words"].sum()))
    for launch in launches:
        launch(label, bits, jobs=jobs)


def drop_components(label: Batch, masks: Masks, keys: Keys, largest_share: float) -> None:
    """Clears in each mask one random component of those that cover less than a share of it all."""
    room = 8 + 8 * int(label.spec.shape[:, 1:].prod(axis=1).max())
    together = min(max(_MOST_BYTES // room, 1), len(keys))
    launches = _plan(label.spec, "drop_component", _rounded_up(together))
    memory = scratch(label.spec, together * room)
    for first in range(0, len(keys), together):
        jobs = _jobs(launches[0], label, masks.of(rows := slice(first, first + together)))
        jobs["memory"], jobs["key"] = np.arange(len(jobs)) * room, keys[rows, None].view(np.uint32)
        jobs["too_large"] = np.ceil(jobs["mask"]["plane"]["voxels"] * largest_share)
        for launch in launches:
            launch(label, memory, jobs=jobs)


def _rounded_up(count: int) -> int:
    """The power of two of jobs that a launch is planned for. A call takes the first few."""
    return 1 << (count - 1).bit_length()


def _words(shape: Ints) -> tuple[Ints, Ints]:
    """The words of bits in a row, and in a plane."""
    in_row = -(-shape[:, 3] // 32)
    return in_row, in_row * shape[:, 1] * shape[:, 2]


def _jobs(launch: Launch, label: Batch, masks: Masks) -> Table:
    jobs, strides = launch.table()[: len(masks.sample)], rows_of(label.spec.strides, masks.sample)
    mask = jobs["mask"]
    mask["plane"], mask["value"] = rows_of(_planes(label.spec)[0], masks.sample), masks.value
    mask["plane"]["src"] = label.starts()[masks.sample] + masks.channel * strides[:, 0]
    return jobs


@cached_on_spec
def _planes(spec: Spec) -> tuple[Any, dict[str, Any]]:
    return plane_rows(spec, strided=True)


@cached_on_spec
def _plan(spec: Spec, family: str, count: int) -> list[Launch]:
    """A launch for each phase. All jobs have the blocks of the largest sample."""
    variant = kernel(family, **_planes(spec)[1])
    if family == "morphology":
        phases, name, work = 4, "block_words", _words(spec.shape)[1]
    else:
        phases, name, work = 5, "block_rows", spec.shape[:, 1] * spec.shape[:, 2]
    jobs, blocks = variant.jobs(count), -(-work.max(keepdims=True) // MAX_THREADS)
    shared = ({"phase": phase, name: MAX_THREADS} for phase in range(phases))
    return [Launch(spec.allocator, variant, own, jobs, blocks) for own in shared]


def sample_calls(allocator: MetaAllocator) -> None:
    zero = np.zeros(1, np.int64)
    for dtype in ("bool", "int16"):
        label = as_batch(allocator.array((1, 1, 8, 8, 8), dtype), "NCDHW")
        masks = Masks(zero, zero, zero.view(np.uint64))
        morph(label, masks, zero, zero + 3, True)
        drop_components(label, masks, masks.value, 1)
