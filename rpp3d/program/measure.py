"""Gives a step that must measure the data that data as the step finds it."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.errors import ArgumentError
from rpp3d.geometry.blocks import Blocks, Box
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.labels.host_search import Found
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.ops import Op, ResampleOp, StageOp, Value, follow, keys_with, roles_of
from rpp3d.program.options import ProgramOptions
from rpp3d.program.planner import Others
from rpp3d.program.roles import LABEL, Role
from rpp3d.program.runner import Roles, Runner


def default_label(labels: Sequence[str]) -> str:
    """The key that a crop aims at unless it names one: "label", or else the first by name."""
    return "label" if "label" in labels else min(labels)


class Seen(NamedTuple):
    """The volumes and other values of some samples, as a step finds them."""

    batches: Mapping[str, Batch]
    roles: Mapping[str, Role]  # of the volumes, points and boxes
    others: Others

    def volume(self, key: str | None, argument: str = "key") -> Batch:
        """The volume with this key, or without one the default label."""
        if key is None:
            if not (labels := keys_with(LABEL, self.roles)):
                raise ArgumentError("a foreground crop needs a label in the batch, or locations=")
            key = default_label(labels)
        if key not in self.batches:
            raise ArgumentError(f"{argument} is {key!r}, which is not a volume of the batch")
        return self.batches[key]


class Survey(NamedTuple):
    """One sample as a step finds it, to be looked at a block at a time."""

    blocks: Blocks
    seen: Callable[[Box], Seen]
    can_revisit: bool  # whether a small box can be read again later, at a small cost
    row_keys: Collection[str]  # of points and boxes


class Query(abc.ABC):
    """What a step asks of the data. An answer is a voxel (3,), a box (6,) or None.

    A direct call asks `find`. The loader keeps each case's `table`, and `pick` gives the same
    answers from that. Two uniform numbers choose among the answers that there are.
    """

    @property
    @abc.abstractmethod
    def keys(self) -> tuple[str | None, ...]:
        """What it looks at. None stands for the label."""

    def follows(self, op: ResampleOp, is_preparation: bool) -> bool:
        """Whether an answer may be found before an op, and then be moved as the op moves it.

        An op `is_preparation` if it comes before all random steps.
        """
        is_turn = op.is_exact and not op.cuts and op.reads_outside is False
        return is_turn and not op.swap_labels

    @abc.abstractmethod
    def find(self, seen: Seen, samples: list[int], numbers: Floats) -> list[Any]: ...

    @abc.abstractmethod
    def table(self, survey: Survey) -> Found:
        """All answers for one sample, as rows for each of some classes."""

    def voxels(self, seen: Seen) -> Any:
        """The (C, d, h, w) values on the host that its table is made from, if it is of classes."""
        raise NotImplementedError

    @abc.abstractmethod
    def pick(self, table: Mapping[Any, Any], numbers: Sequence[float]) -> Any: ...

    def from_locations(self, locations: Mapping[Any, Any]) -> Mapping[Any, Any] | None:
        """The table that a sample's `locations=` stand for, if they can answer this query."""
        return None


class Measurement:
    """The earlier ops that bear on what the step with this index asks.

    Look-ups are run on the input's own grid, and what is found there is followed through the
    spatial steps. Up to the last op for which that would not do, such as outside code, all ops run.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        index: int,
        queries: Sequence[Query],
        roles: Mapping[str, Role],
        options: ProgramOptions,
        first_random: int,
    ) -> None:
        earlier, self._coordinates = [op for op in ops if op.index < index], options.coordinates
        keys = {key for query in queries for key in query.keys}
        not_labels = {key for key in keys if key and roles.get(key) is not LABEL}
        values = {key: Value(role, 1, key) for key, role in roles.items()}
        changing = [op for op in earlier if keys - not_labels and op.changes_labels(roles)]

        def is_look_up(op: Op) -> bool:
            return op.is_local and all(roles.get(key) is LABEL for key in op.inputs(roles))

        def needs_all(op: Op) -> bool:
            if isinstance(op, ResampleOp):  # a swap alone leaves the classes where they are
                is_looked_up = any(own.index > op.index and own.is_local for own in changing)
                is_followed = all(query.follows(op, op.index < first_random) for query in queries)
                return not (is_followed and op.tells_places) or (op in changing and is_looked_up)
            if op in changing:
                return not is_look_up(op)
            return bool(not_labels) and op.may_change(not_labels, values)

        # The step that the positions of what is seen lie before.
        self.since = max((op.index + 1 for op in earlier if needs_all(op)), default=0)
        self.is_late = self.since > first_random  # if so, no table of a case can answer
        self.ops = [op for op in earlier if op.index < self.since]
        self.ops += [op for op in changing if op.index >= self.since and op.is_local]
        self.is_local = all(op.is_local for op in self.ops)  # if so, it can look at boxes
        self._needs_only_labels = not not_labels and all(
            isinstance(op, ResampleOp | StageOp) or is_look_up(op) for op in self.ops
        )
        self._keys = keys
        self._runner = Runner(self.ops, options._replace(shares_passes=True, goes_on=True))

    def inputs(self, roles: Roles) -> Roles:
        """Those of a batch's volumes that are needed."""
        if self._needs_only_labels:
            return tuple(pair for pair in roles if pair[1] is LABEL)
        takes_labels = None in self._keys
        asked = (p for p in roles if p[0] in self._keys or (takes_labels and p[1] is LABEL))
        return roles if self.ops else tuple(asked)

    def seen(
        self, roles: Roles, batches: Mapping[str, Batch], drawn: DrawnBatch, others: Others
    ) -> Seen:
        """Runs the earlier ops on a batch, and gives what the step then finds."""
        roles = self.inputs(roles)
        given = {key: batches[key] for key, _ in roles}
        if not (self.ops and roles):
            return Seen(given, dict(roles + self._coordinates), others)
        layout, others = given[roles[0][0]].spec.layout, list(map(dict, others))
        if self.since and any(len(grid.shape) > 1 for grid in drawn.grids[1 : self.since + 1]):
            samples = range(drawn.samples)  # only lists can hold several sizes
            given = {k: as_batch([b.value[n] for n in samples], layout) for k, b in given.items()}
        volumes, _ = self._runner.run_drawn(roles, given, drawn, others)
        after = roles_of(follow(self.ops, {key: Value(role, 1, key) for key, role in roles})[1])
        results = {key: as_batch(value, layout) for key, value in volumes.items()}
        return Seen(results, after | dict(self._coordinates), others)
