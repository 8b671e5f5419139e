"""The ops that steps lower to. An op is the same whatever is drawn, and works on named volumes.

Those that fuse are here. The ones that run alone are in the other files that end in _op or _ops.
"""

import enum
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.kernels.pointwise.stages import Kind, Stage
from rpp3d.program.drawn import GridInfo, Move, StepParams
from rpp3d.program.planner import Planner
from rpp3d.program.roles import IMAGE, LABEL, Fill, Role

Swaps = Mapping[str, Any]  # from an axis's letter to the pairs that a flip along it exchanges


class Value(NamedTuple):
    """What is known of a named volume before anything is drawn."""

    role: Role
    channels: int
    like: str | None  # the input whose form it keeps, which may lack a channel axis


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """What a step lowers to. The pipeline fills in `name`, `index` and `is_certain` for it."""

    name: str = ""
    index: int = 0  # where its parameters are in a DrawnBatch
    is_certain: bool = True  # whether it applies to every sample

    @property
    def is_local(self) -> bool:
        """Whether a voxel of its result needs only the values of that voxel, and not its place."""
        return False

    @property
    def is_invertible(self) -> bool:
        """Whether `invert` can undo all that it does to the places of voxels."""
        return True

    @property
    def draws_by_channel(self) -> bool:
        """Whether its step must be told how many channels its `inputs` have."""
        return False

    @property
    def mixes_samples(self) -> bool:
        """Whether a sample's result depends on the others of its batch."""
        return False

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        """The keys that it works on, of those that there are."""
        return list(roles)

    def outputs(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """The volumes that it adds, or gives other channels."""
        return {}

    def computes(self, key: str) -> bool:
        """Whether it gives an image of this name new values, which integers could not hold."""
        return False

    def recomputes(self, key: str) -> bool:
        """Whether it needs an image of this name before that is rounded to its final dtype."""
        return self.computes(key)

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        """Whether it may give a label other values, beyond moving those that it has."""
        return False

    def may_change(self, keys: Set[str], values: Mapping[str, Value]) -> bool:
        """Whether it works on any of these keys, or makes it."""
        return not keys.isdisjoint([*self.inputs(roles_of(values)), *self.outputs(values)])

    def plan(self, planner: Planner) -> None:
        """Adds its passes to a Program, if it is one of the ops that run alone."""
        raise NotImplementedError


def named_label(key: str, roles: Mapping[str, Role]) -> str:
    if roles.get(key) is not LABEL:
        raise ArgumentError(f"the batch has no label named {key!r}")
    return key


def roles_of(values: Mapping[str, Any]) -> dict[str, Role]:
    return {key: value.role for key, value in values.items()}


def keys_with(role: Role, roles: Mapping[str, Role]) -> list[str]:
    return sorted((key for key in roles if roles[key] is role), key=str)


class Frame(enum.Enum):
    """What a spatial step does to the affine of a Volume."""

    FOLLOWS = enum.auto()  # it changes, so that the anatomy stays where it was
    STAYS = enum.auto()  # the anatomy is meant to move
    CENTRED = enum.auto()  # likewise, but for a cut to size about the centre
    RESPACED = enum.auto()  # it follows, and its voxels get the size that the step made


@dataclass(frozen=True, eq=False, kw_only=True)
class ResampleOp(Op):
    """Reads every volume at mapped positions."""

    move: Callable[[StepParams, GridInfo], Move]
    # For volumes of some sizes: whether it may read beyond each. If it is exact, it then pads.
    reads_outside: Callable[[Ints], Flags] | bool = False
    border: str = "constant"
    fill: Fill = 0
    interpolation: str | None = None  # of images; None if it only ever moves whole voxels
    by_key: Mapping[str, str] = field(default_factory=dict)  # interpolations, whatever the role
    antialias: bool = False  # if so, it stretches, and is a map of its own
    runs_alone: bool = False  # whether it is an AloneOp, which has its own passes
    tells_places: bool = True  # whether its move says where a voxel goes, at least roughly
    is_bounded: bool = False  # whether its border begins where an earlier crop has ended
    joins_resample: bool = True  # whether it may share a map with an earlier op that interpolates
    frame: Frame = Frame.FOLLOWS
    fixes_size: bool = False
    cuts: bool = False  # whether it copies a box, and may leave voxels behind
    stretches: bool = False  # whether it keeps the faces of the volume where they are
    swaps_axes: bool = False
    is_flip: bool = False  # if so, its parameter "flags" says along which axes
    # If it has a rule of its own for nearest, and follows no resample: see `tie_tables`.
    ties: Callable[[StepParams, Ints], Flags] | None = None
    swap_labels: Swaps | None = None
    grid: tuple[int, int, int] | None = None  # of a spline, whose parameter is "points"

    @property
    def is_exact(self) -> bool:
        return self.interpolation is None

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return bool(self.swap_labels)

    def outside(self, shape: Ints) -> Flags:
        """For each row of sizes, whether it may read beyond a volume of that size."""
        given = self.reads_outside
        return given(shape) if callable(given) else np.full(len(shape), given)


@dataclass(frozen=True, eq=False, kw_only=True)
class StageOp(Op):
    """Takes the images through stages: pointwise ones, ones that reduce first, and stencils."""

    kinds: tuple[Kind, ...]
    stages: Callable[[StepParams, Ints], Sequence[Stage]]  # for images of these sizes
    keys: tuple[str, ...] | None = None  # of the images that it is for, unless it is for all
    counts_channels: bool = False  # whether it draws a value for each channel
    lists_channels: bool = False  # whether the user gave a value for each channel
    takes_all_channels: bool = True  # if not, its parameter "channels" says which
    commutes_with_flip: bool = True  # given that its stages count positions from the far end
    runs_alone: bool = False  # whether it plans its own passes, and joins no group

    @property
    def is_local(self) -> bool:
        return not any(kind.is_barrier or kind.position for kind in self.kinds)

    @property
    def draws_by_channel(self) -> bool:
        return True

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        """The images, in the order in which its parameters count their channels."""
        images = keys_with(IMAGE, roles)
        if self.keys is None or not images:
            return images
        for key in self.keys:
            if key not in images:
                raise ArgumentError(f"keys holds {key!r}, which is not among the images, {images}")
        return list(self.keys)

    def computes(self, key: str) -> bool:
        return self.keys is None or key in self.keys


# By the index of each op that draws by channel: its inputs, in order, and their channels.
StageInputs = dict[int, dict[str, int]]


def follow(ops: Sequence[Op], values: Mapping[str, Value]) -> tuple[StageInputs, dict[str, Value]]:
    """The inputs of the ops that draw by channel, and the volumes after all ops."""
    found, values = {}, dict(values)
    for op in ops:
        with within(op.name):
            if op.draws_by_channel:
                found[op.index] = {key: values[key].channels for key in op.inputs(roles_of(values))}
            values |= op.outputs(values)
    return found, values


def channel_counts(found: StageInputs) -> dict[int, int]:
    return {index: sum(images.values()) for index, images in found.items()}
