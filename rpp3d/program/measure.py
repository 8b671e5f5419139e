"""Gives a step that must measure a label that label as the step finds it."""

from collections.abc import Mapping, Sequence

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.errors import ArgumentError
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.ops import Op, ResampleOp, Value, follow, keys_with, roles_of
from rpp3d.program.options import ProgramOptions
from rpp3d.program.planner import Others
from rpp3d.program.roles import LABEL, Role
from rpp3d.program.runner import Roles, Runner


class Measurement:
    """The earlier ops that bear on the label, for the step with this index.

    Look-ups are run on the input's own grid, and what is found there is followed through the
    spatial steps. Up to the last op for which that would not do, such as outside code, all ops run.
    """

    def __init__(self, ops: Sequence[Op], index: int, roles: Mapping[str, Role]) -> None:
        earlier = [op for op in ops if op.index < index]
        changing = [op for op in earlier if op.changes_labels(roles)]

        def needs_all(op: Op) -> bool:
            if isinstance(op, ResampleOp):  # a swap alone leaves the classes where they are
                return any(later.index > op.index and later.is_local for later in changing)
            return not op.is_local or any(roles.get(key) is not LABEL for key in op.inputs(roles))

        # The step that the label's positions lie before.
        self.since = max((op.index + 1 for op in changing if needs_all(op)), default=0)
        self.ops = [op for op in earlier if op.index < self.since]
        self.ops += [op for op in changing if op.index >= self.since and op.is_local]
        self._runner = Runner(self.ops, ProgramOptions())

    def label(
        self, roles: Roles, batches: Mapping[str, Batch], drawn: DrawnBatch, others: Others
    ) -> Batch:
        """The label named "label", or else the first by name, after those ops."""
        if not self.since:
            roles = tuple(pair for pair in roles if pair[1] is LABEL)
        after, layout = dict(roles), next(iter(batches.values())).spec.layout
        if self.ops and roles:
            after = roles_of(follow(self.ops, {key: Value(role, 1, key) for key, role in roles})[1])
        if not (labels := keys_with(LABEL, after)):
            raise ArgumentError("a foreground crop needs a label in the batch, or locations=")
        key = "label" if "label" in labels else labels[0]
        if not self.ops:
            return batches[key]
        given = {name: batches[name] for name, _ in roles}
        if self.since and len(drawn.grids[self.since].shape) > 1:  # which only lists can hold
            samples = range(drawn.samples)
            given = {k: as_batch([b.value[n] for n in samples], layout) for k, b in given.items()}
        volumes, _ = self._runner.run_drawn(roles, given, drawn, [dict(own) for own in others])
        return as_batch(volumes[key], layout)
