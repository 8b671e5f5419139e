"""Plans and runs classes.hip, which sorts the voxels of a label into groups of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import allocate, dense_blueprint
from rpp3d.arrays.spec import Spec, cached_on_spec, with_channels
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import Flags
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.memory_order import voxel_step
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.scratch import downloaded, uploaded

MAX_GROUPS = 4096
_BLOCK_VOXELS = 1 << 14
_NUMBERS = as_dtype("int16")


class ClassGroup(NamedTuple):
    """Some values of a label. Where it has several channels, each of them is a value."""

    values: tuple[int, ...] = ()
    positive: bool = False  # whether it also has every value above 0
    negative: bool = False
    needs_mask: bool = False  # whether only the voxels within the mask count

    def holds(self, value: int) -> bool:
        return value in self.values or (self.positive if value > 0 else self.negative and value < 0)


class Mask(NamedTuple):
    """The voxels at which any channel of a volume is above a threshold."""

    volume: Batch
    above: float


class Classified(NamedTuple):
    numbers: Batch  # a channel for each layer, in which group g is g + 1
    layers: list[int]  # of each group
    present: Flags  # (N, groups)


class _Layer(NamedTuple):
    """The table of a job. Groups are known by their numbers, and 0 is none."""

    entries: dict[int, int]  # by value or channel
    positive: int = 0
    negative: int = 0
    unset: int = 0


def classify(
    label: Batch, groups: tuple[ClassGroup, ...], mask: Mask | None, first_class: int | None = 1
) -> Classified:
    """Finds which voxels are in which group. This waits for the device.

    The channels of a label that has several are the classes from `first_class` on, and class 0
    is otherwise where none is set. With None they count from 0, and channel 0 is not looked at.
    """
    label = readable(label)
    volume, above = (readable(mask.volume), mask.above) if mask else (label, 0)
    plan = _plan(label.spec, volume.spec, above, groups, first_class)
    numbers, tables = plan(label, volume)
    flags = np.frombuffer(downloaded(tables, plan.flag_bytes), np.uint32) > 0
    flags = flags.reshape(label.spec.count, -1)
    if flags[:, 0].any():
        raise ArgumentError(
            f"sample {flags[:, 0].argmax()} of the label has several channels, with values other "
            "than 0 and 1; classes need one channel of labels, or a channel for each class"
        )
    return Classified(numbers, plan.layers, flags[:, 1:])


def within_mask(label: Batch, mask: Mask) -> Batch:
    """A copy of a label, with zeros outside the mask."""
    label, volume = readable(label), readable(mask.volume)
    return _plan(label.spec, volume.spec, mask.above, (), None)(label, volume)[0]


def _by_value(groups: Sequence[ClassGroup]) -> tuple[list[_Layer], list[int]]:
    """Puts each group into the first layer in which it shares no value with another."""
    layers: list[_Layer] = []
    chosen = []
    for number, group in enumerate(groups, 1):
        fits = (n for n, layer in enumerate(layers) if not _overlap(layer, group))
        chosen.append(index := next(fits, len(layers)))
        entries, positive, negative, _ = [*layers, _Layer({})][index]
        entries |= dict.fromkeys(group.values, number)
        signs = positive or number * group.positive, negative or number * group.negative
        layers[index : index + 1] = [_Layer(entries, *signs)]
    return layers, chosen


def _overlap(layer: _Layer, group: ClassGroup) -> bool:
    own = ClassGroup(tuple(layer.entries), bool(layer.positive), bool(layer.negative))
    if (own.positive and group.positive) or (own.negative and group.negative):
        return True
    is_open = group.positive or group.negative
    return any(map(own.holds, group.values)) or (is_open and any(map(group.holds, own.values)))


def _by_channel(group: ClassGroup, number: int, channels: int, first_class: int | None) -> _Layer:
    classes = {c: c + (first_class or 0) for c in range(first_class is None, channels)}
    takes_unset = first_class != 0 and group.holds(0)
    entries = {c: number * group.holds(value) for c, value in classes.items()}
    needed = {c: own for c, own in entries.items() if own or takes_unset}
    return _Layer(needed, unset=number * takes_unset)


class _Plan:
    """The launch for a label and a mask. Without groups, it keeps the label within the mask."""

    def __init__(
        self, src: Spec, mask: Spec, above: float, groups: tuple[ClassGroup, ...], first: int | None
    ) -> None:
        channels, self.layers = int(src.shape[0, 0]), list(range(len(groups)))
        if not groups:
            mode, layers = "KEEP", [_Layer({})] * channels
        elif channels == 1:
            mode, (layers, self.layers) = "VALUES", _by_value(groups)
        else:
            layers = [_by_channel(g, n, channels, first) for n, g in enumerate(groups, 1)]
            mode = "CHANNELS"
        rows = with_channels(len(layers), src.shape[:, 1:])
        self._result = dense_blueprint(src, rows, _NUMBERS if groups else src.dtype, "NCDHW")
        self._planes = planes = Planes(self._result.spec)
        self._within = planes.channel[:, 0] * planes.by_job(src.strides[:, 0]) * (not groups)
        strided = voxel_step(src) is None or voxel_step(mask) is None
        types = {"SRC": ctype(src.dtype), "MASK": ctype(mask.dtype)}
        variant = kernel("classes", MODE=mode, STRIDED=strided, **types)

        # The tables begin with each sample's flags, and a Group of the kernel is one uint32.
        codes = np.array([0, *(n | g.needs_mask << 16 for n, g in enumerate(groups, 1))], np.uint32)
        self.flag_bytes = 4 * len(codes) * src.count
        self._tables = bytearray(self.flag_bytes)
        by_layer = variant.jobs(len(layers))
        for job, layer in zip(by_layer, layers, strict=True):
            keys, numbers = np.array(sorted(layer.entries.items()), np.int64).reshape(-1, 2).T
            for name, values in (("keys", keys), ("groups", codes[numbers])):
                self._tables += bytes(-len(self._tables) % 8)
                job[name] = len(self._tables)
                self._tables += values.tobytes()
            job["entries"] = len(keys)
            for name in ("positive", "negative", "unset"):
                job[name] = divmod(int(codes[getattr(layer, name)]), 1 << 16)[::-1]
        jobs = by_layer[planes.channel[:, 0]]
        jobs["flags"] = 4 * len(codes) * planes.sample[:, 0]
        for name, stride, spec in (("plane", "channel_stride", src), ("mask", "mask_stride", mask)):
            jobs[name] = planes.by_job(plane_rows(spec, strided)[0])
            jobs[stride] = planes.by_job(spec.strides[:, 0])
        shared = {"above": above, "mask_channels": mask.shape[0, 0], "block_voxels": _BLOCK_VOXELS}
        blocks = -(-jobs["plane"]["voxels"] // _BLOCK_VOXELS)
        self._launch = Launch(src.allocator, variant, shared, jobs, blocks)

    def __call__(self, label: Batch, mask: Batch) -> tuple[Batch, Batch]:
        """Launches the kernel, and gives its result and its tables on the device."""
        dst, tables = allocate(self._result), uploaded(label.spec, bytes(self._tables))
        samples = self._planes.sample[:, 0]
        columns = {
            "plane.src": label.starts()[samples] + self._within,
            "mask.src": mask.starts()[samples],
            "dst": self._planes.offsets(dst.spec, dst.starts())[:, 0],
        }
        self._launch.launch_with(columns, label, dst, mask, tables)
        return dst, tables


_plan = cached_on_spec(_Plan)


def sample_calls(allocator: MetaAllocator) -> None:
    def batch(dtype: str, channels: int = 1) -> Batch:
        return as_batch(allocator.array((2, channels, 8, 8, 8), dtype), "NCDHW")

    mask = Mask(batch("float32"), 0)
    classify(batch("uint8"), (ClassGroup((0,)),), mask)
    classify(batch("bool", 2), (ClassGroup((0,)),), mask)
    within_mask(batch("uint8"), mask)
