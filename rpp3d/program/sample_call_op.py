"""The op that calls outside code for each sample. Like a BatchCallOp, it ends a Program."""

import functools
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import allocate
from rpp3d.arrays.spec import Spec
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import FLOAT32, arithmetic_type
from rpp3d.kernels.labels.lookup import copy_converted
from rpp3d.program.batch_call_op import hand_over
from rpp3d.program.buffers import result_like
from rpp3d.program.ops import Op, StageOp, Value, channel_counts, follow, keys_with, roles_of
from rpp3d.program.planner import Pass, Planner, Slot, State, check_fit
from rpp3d.program.roles import IMAGE, Role


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleCallOp(Op):
    """Calls a function for each sample, with all its keys. Its parameter "seed" starts its rng."""

    function: Callable[[dict[str, Any], "np.random.Generator"], Any]
    adds: Mapping[str, Role | None]

    @property
    def is_invertible(self) -> bool:
        return False

    def outputs(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Expects a new image to have the first one's channels, vectors three, and others one."""
        if self.adds and not self.is_certain:
            raise ArgumentError(
                "a step that adds keys must apply to every sample, or the others would lack them; "
                "let its function decide, by its rng"
            )
        images, added = keys_with(IMAGE, roles_of(values)), {}
        for key, role in self.adds.items():
            if key in values and values[key].role is not role:
                raise ArgumentError(
                    f"adds names {key!r}, which has the role {values[key].role.name!r}"
                )
            if role and not role.width and key not in values:
                is_like_first = role is IMAGE and images
                channels = values[images[0]].channels if is_like_first else role.channels or 1
                added[key] = Value(role, channels, None)
        return added

    def computes(self, key: str) -> bool:
        return True

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return True

    def may_change(self, keys: Set[str], values: Mapping[str, Value]) -> bool:
        return True

    def plan(self, planner: Planner) -> None:
        hand_over(keys := list(planner.slots), planner)
        expected, like = dict(planner.slots), planner.slots[keys[0]].spec
        for key, value in self.outputs(_values(expected)).items():
            spec = result_like(like, FLOAT32, channels=value.channels).spec
            expected[key] = Slot(
                value.role, spec, planner.context.final_dtype(key, value.role, FLOAT32), True
            )

        def run(state: State) -> None:
            slots = _Answers(self, planner, expected, state).collect()
            self._check_channels(planner.context.ops, expected, slots)
            planner.after_call(slots).run(state)

        planner.passes.append(Pass(run, [(key, self.name) for key in expected]))
        planner.rest = functools.partial(planner.after_call, expected)

    def _check_channels(
        self, ops: Sequence[Op], expected: dict[str, Slot], got: dict[str, Slot]
    ) -> None:
        """Refuses other channels than those for which later steps have already drawn."""
        if (before := _values(expected)) == (after := _values(got)):
            return
        later = [op for op in ops if op.index > self.index]
        drawn_for, found = (channel_counts(follow(later, values)[0]) for values in (before, after))
        for op in later:
            if (
                isinstance(op, StageOp)
                and op.counts_channels
                and drawn_for[op.index] != found[op.index]
            ):
                raise ArgumentError(
                    f"{op.name} drew a value for each of {drawn_for[op.index]} channels before "
                    f"{self.name} ran, and finds {found[op.index]}; keep the new channels from it "
                    "with keys=, or put it before them"
                )


def _values(slots: Mapping[str, Slot]) -> dict[str, Value]:
    return {key: Value(slot.role, int(slot.spec.shape[0, 0]), None) for key, slot in slots.items()}


class _Answers:
    """Calls the function for each sample of a batch, and puts its answers into new batches."""

    def __init__(
        self, op: SampleCallOp, planner: Planner, expected: dict[str, Slot], state: State
    ) -> None:
        self._op, self._context, self._state = op, planner.context, state
        self._slots, self._given = dict(expected), dict(state.batches)
        self._like = next(iter(self._given.values())).spec
        self._written: dict[str, list[int]] = {}

    def collect(self) -> dict[str, Slot]:
        """Leaves the results in the state, and returns what is then known of them."""
        state, count = self._state, self._like.count
        params = state.block.drawn.params[self._op.index]
        for n in range(count):
            if params and params["on"][row := state.call * count + n]:
                self._call(n, np.random.default_rng(int(params["seed"][row]) % 2**64))
        for key, written in self._written.items():
            if len(written) < count:
                rest = np.setdiff1d(np.arange(count), written)
                self._put(key, self._given[key].take(rest), rest)
        for key in self._slots.keys() - state.batches.keys():  # of an empty batch
            spec = self._slots[key].spec
            state.batches[key] = allocate(result_like(spec, spec.dtype))
        return {key: slot._replace(must_fit=True) for key, slot in self._slots.items()}

    def _call(self, n: int, rng: "np.random.Generator") -> None:
        op, others = self._op, self._state.others[n]
        sample = others | {key: batch.value[n] for key, batch in self._given.items()}
        answer = op.function(dict(sample), rng)
        with within(op.name):
            if not isinstance(answer, Mapping):
                raise ArgumentTypeError(
                    f"the function returned a {type(answer).__name__}; expected a dict of the keys "
                    "that it changes or adds"
                )
            if lacking := op.adds.keys() - answer.keys():
                raise ArgumentError(
                    f"adds names {min(lacking)!r}, which the function did not return"
                )
            for key, value in answer.items():
                if key in self._slots:
                    if key not in self._given or value is not sample[key]:
                        self._take(key, as_batch(value, self._like.layout, key), n)
                elif key in others or key in op.adds:
                    others[key] = value
                else:
                    raise ArgumentError(
                        f"the function returned the new key {key!r}: pass adds={{{key!r}: ...}} "
                        "with 'image', 'label', 'map', or None if it is no volume"
                    )

    def _take(self, key: str, got: Batch, n: int) -> None:
        spec, like = got.spec, self._like
        size = like.shape[n % len(like.shape), 1:].tolist()
        if spec.is_list or spec.rank == 5 or spec.shape[0, 1:].tolist() != size:
            raise ArgumentError(
                f"the function gave {key} the shape {spec.user_shape()}; expected one sample "
                f"({like.layout[1:]}) that still measures {tuple(size)}"
            )
        if spec.allocator is not (allocator := self._slots[key].spec.allocator):
            raise ArgumentError(
                f"the function gave {key} as a {spec.allocator.framework} array on "
                f"{spec.allocator.device}; expected a {allocator.framework} array on "
                f"{allocator.device}"
            )
        if (role := self._slots[key].role).channels not in (None, spec.shape[0, 0]):
            raise ArgumentError(
                f"the function gave {key} {spec.shape[0, 0]} channels; {role.name} have "
                f"{role.channels}"
            )
        if key not in self._written:
            self._begin(key, spec)
        self._put(key, got, np.array([n]))
        self._written[key].append(n)

    def _begin(self, key: str, first: Spec) -> None:
        """Makes the key's new batch. The first answer decides its form, if that may change."""
        slot, is_new = self._slots[key], key not in self._given
        dtype, channels, final = slot.spec.dtype, None, slot.final
        if is_new or (slot.role is not IMAGE and self._op.is_certain):
            channels = int(first.shape[0, 0])
            if is_new or first.dtype != dtype:
                dtype = arithmetic_type(first.dtype) if slot.role is IMAGE else first.dtype
                final = self._context.final_dtype(key, slot.role, first.dtype)
        result = result_like(slot.spec, dtype, channels=channels)
        self._slots[key] = slot._replace(spec=result.spec, final=final)
        self._state.batches[key], self._written[key] = allocate(result), []

    def _put(self, key: str, src: Batch, samples: Ints) -> None:
        dst = self._state.batches[key].take(samples)
        if (got := src.spec.shape[0, 0]) != (channels := dst.spec.shape[0, 0]):
            raise ArgumentError(
                f"{key} has {got} channels in sample {samples[0]}, and must have {channels}: "
                "images keep theirs, and other volumes change theirs only in all samples alike"
            )
        if src.spec.dtype != (dtype := dst.spec.dtype) and not dtype.is_float:
            check_fit(src, key, dtype)
        copy_converted(src, dst)
