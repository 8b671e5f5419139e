"""Fusion: which steps share a resample, and which ride on its pass. No draw changes a plan."""

import functools
from dataclasses import dataclass, field
from typing import Any

from rpp3d.kernels.pointwise.stages import Kind, Stage
from rpp3d.pipeline.sampler import Node, example, example_grid
from rpp3d.transforms.affine import RandomElastic, RandomFlip
from rpp3d.transforms.boxes import Pad, Stretching
from rpp3d.transforms.control import OneOf
from rpp3d.transforms.fields import ROLES, fill_for
from rpp3d.transforms.step import Filter, Intensity, Spatial

_INTERPOLATIONS = ("nearest", "linear", "cubic")
_MAX_ACTIONS = 62  # each has a bit in a signed word
_MAX_PARAMETERS = 128  # so that a job with several lanes fits in a GPU's shared memory
FILTER = Kind("", 0, position=1)


@dataclass(eq=False)
class Map:
    """Spatial steps that are one map onto their input."""

    steps: list[int] = field(default_factory=list)
    border: str | None = None  # of the steps that may read outside
    fills: dict[str, float] = field(default_factory=lambda: dict.fromkeys(ROLES, 0))
    interpolation: str = "nearest"
    exact: bool = True
    padded: bool = False  # whether a step has made a border that later ones must see
    stretched: bool = False
    fixes_size: bool = False
    grid: tuple[int, int, int] | None = None

    @property
    def kernel_border(self) -> str:
        """Stretching clamps within the volume's outermost voxels, whatever lies beyond them."""
        if self.stretched and self.border == "constant":
            return "hard"
        return self.border or "edge"

    def accepts(self, step: Any, reads_outside: bool) -> bool:
        if isinstance(step, Stretching):
            return not self.padded and self.border in (None, "constant", "edge")
        if (isinstance(step, RandomElastic) and self.grid) or (
            isinstance(step, Pad) and not self.exact
        ):
            return False
        if not reads_outside:
            return True
        if self.border is None:
            return not self.stretched or step.border in ("constant", "edge")
        if step.border == "constant":
            return self.border == "constant" and _fills(step) == self.fills
        return bool(step.border == self.border and not self.padded and not isinstance(step, Pad))

    def add(self, index: int, step: Any, reads_outside: bool) -> None:
        self.steps.append(index)
        if reads_outside:
            self.border, self.fills = step.border, _fills(step)
            self.padded |= step._exact
        if not step._exact:
            self.exact = False
            self.interpolation = max(
                self.interpolation, step.interpolation, key=_INTERPOLATIONS.index
            )
        self.stretched |= isinstance(step, Stretching)
        self.fixes_size |= step._fixes_size
        if isinstance(step, RandomElastic):
            self.grid = tuple(step.grid)  # type: ignore[arg-type, assignment]


def _fills(step: Any) -> dict[str, float]:
    return {role: fill_for(step.fill, role) if step.border == "constant" else 0 for role in ROLES}


@dataclass(eq=False)
class Group:
    """A map, then intensity steps. Flips that came after those are part of the map."""

    nodes: tuple[Node, ...]
    map: Map | None = None
    intensity: list[int] = field(default_factory=list)
    actions: list[Stage | Filter] = field(default_factory=list)  # with example values
    owners: list[int] = field(default_factory=list)  # the step of each action
    late_flips: list[int] = field(default_factory=list)

    @functools.cached_property
    def barriers(self) -> list[int]:
        """The actions that need a whole plane, finished, and so begin a pass."""
        return [
            n for n, kind in enumerate(kinds(self.actions)) if kind is FILTER or kind.statistics
        ]

    @functools.cached_property
    def positions(self) -> dict[int, tuple[int, int]]:
        """For each intensity step, the numbers of its first action and its first parameter."""
        firsts = {index: self.owners.index(index) for index in self.intensity}
        return {
            i: (n, sum(k.parameters for k in kinds(self.actions[:n]))) for i, n in firsts.items()
        }

    @functools.cached_property
    def writes_once(self) -> bool:
        """If not, later passes read the result back, and it must not be rounded before them."""
        return not self.barriers[self.reads_input_twice :]

    @functools.cached_property
    def reads_input_twice(self) -> bool:
        """Whether the first action is a barrier for every plane, so that nothing precedes it."""
        if self.map or self.barriers[:1] != [0]:
            return False
        node = self.nodes[self.owners[0]]
        return node.is_certain and getattr(node.step, "p_channel", 1) == 1


def kinds(actions: list[Stage | Filter]) -> list[Kind]:
    return [FILTER if isinstance(action, Filter) else action.kind for action in actions]


def make_plan(
    nodes: tuple[Node, ...], reads_outside: tuple[bool, ...], channels: int, fuse: bool
) -> list[Group | int]:
    """Groups, and the numbers of the steps that run alone between them."""
    plan: list[Group | int] = []
    order = [index for index, node in enumerate(nodes) if not isinstance(node.step, OneOf)]
    while order:
        step = nodes[order[0]].step
        group = plan[-1] if plan and isinstance(plan[-1], Group) else None
        if isinstance(step, Spatial):
            run = []
            while order and isinstance(nodes[order[0]].step, Spatial):
                run.append(order.pop(0))
            if not (fuse and group and _move_earlier(group, run, reads_outside)):
                plan += [Group(nodes, one) for one in _maps(nodes, run, reads_outside)]
        elif isinstance(step, Intensity):
            actions = list(step._actions(example(step, example_grid(channels)), (1, 1, 1)))
            if not (fuse and group and _has_room(group, actions)):
                plan.append(group := Group(nodes))
            group.intensity.append(index := order.pop(0))
            group.actions += actions
            group.owners += [index] * len(actions)
        else:
            plan.append(order.pop(0))
    return plan


def _maps(nodes: tuple[Node, ...], run: list[int], reads_outside: tuple[bool, ...]) -> list[Map]:
    maps = [Map()]
    for index in run:
        if not maps[-1].accepts(nodes[index].step, reads_outside[index]):
            maps.append(Map())
        maps[-1].add(index, nodes[index].step, reads_outside[index])
    return maps


def _move_earlier(group: Group, run: list[int], reads_outside: tuple[bool, ...]) -> bool:
    """Moves spatial steps before the group's intensity steps, where that changes no value.

    Flips can pass any step, since those that know a voxel's position can count from the far end.
    Other moves of whole voxels within the volume can pass steps that know nothing but its value.
    """
    steps: list[Any] = [group.nodes[index].step for index in run]
    is_plain = not any(kind.statistics or kind.position for kind in kinds(group.actions))
    if not is_plain and all(isinstance(step, RandomFlip) for step in steps):
        group.late_flips += run
    elif not is_plain or any(
        reads_outside[n] or not s._exact for n, s in zip(run, steps, strict=True)
    ):
        return False
    group.map = group.map or Map()
    for index, step in zip(run, steps, strict=True):
        group.map.add(index, step, False)
    return True


def _has_room(group: Group, actions: list[Stage | Filter]) -> bool:
    together = kinds(group.actions + actions)
    if len(together) > _MAX_ACTIONS or sum(kind.parameters for kind in together) > _MAX_PARAMETERS:
        return False
    return not (group.late_flips and any(kind.position for kind in kinds(actions)))
