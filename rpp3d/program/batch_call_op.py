"""The op that calls outside code on a batch. It ends a Program, and its pass runs the next."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.errors import ArgumentError
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.program.ops import Op, keys_with
from rpp3d.program.planner import Pass, Planner, State
from rpp3d.program.roles import IMAGE, LABEL, Role


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchCallOp(Op):
    """Replaces each image, or each of `keys`, by a function of its whole batch."""

    function: Callable[[Any], Any]
    keys: tuple[str, ...] | None

    @property
    def is_invertible(self) -> bool:
        return False

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        for key in self.keys or ():
            if key not in roles:
                raise ArgumentError(
                    f"{self.name} names the key {key!r}, which is not a volume of the batch"
                )
        return list(self.keys or keys_with(IMAGE, roles))

    def computes(self, key: str) -> bool:
        return self.keys is None

    def recomputes(self, key: str) -> bool:
        return self.keys is None or key in self.keys

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return any(roles.get(key) is LABEL for key in self.keys or ())

    def plan(self, planner: Planner) -> None:
        hand_over(keys := self.inputs(planner.roles), planner)

        def run(state: State) -> None:
            slots = dict(planner.slots)
            for key in keys:
                given = state.batches[key]
                answer = state.batches[key] = self._answer(given)
                is_own = slots[key].is_own and answer.value is given.value
                slots[key] = slots[key]._replace(spec=answer.spec, is_own=is_own, must_fit=True)
            planner.after_call(slots).run(state)

        planner.passes.append(Pass(run, [(key, self.name) for key in keys]))
        planner.rest = functools.partial(planner.after_call, planner.slots)

    def _answer(self, given: Batch) -> Batch:
        """Calls the function and checks its result. The samples of a list go one at a time."""
        spec, name = given.spec, f"the result of a {self.name}'s function"
        if spec.is_list:
            answers = [self._answer(as_batch(x[None], spec.layout)) for x in given.value]
            return as_batch([answer.value[0] for answer in answers], spec.layout, name)
        answer = as_batch(self.function(given.value), spec.layout, name)
        got = answer.spec
        if got.allocator is not spec.allocator or got.user_shape() != spec.user_shape():
            raise ArgumentError(
                f"a {self.name}'s function got shape {spec.user_shape()} on "
                f"{spec.allocator.device} and gave {got.user_shape()} on {got.allocator.device}; "
                "it must keep both, and the framework"
            )
        return answer


def hand_over(keys: list[str], planner: Planner) -> None:
    """Readies volumes for outside code: images as floats, and all in memory that it may change."""
    for key in keys:
        if (slot := planner.slots[key]).role is IMAGE:
            planner.convert(key, arithmetic_type(slot.spec.dtype))
        planner.own(key)
