"""A Program, and the bookkeeping with which fused ops plan their passes into one."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint, allocate
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.copy.aligned import is_usable, readable
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.kernels.labels.lookup import relabeller
from rpp3d.kernels.labels.lossless import lost_value
from rpp3d.program.buffers import result_like
from rpp3d.program.chain import plan_chain
from rpp3d.program.drawn import DrawBlock, Outline, StepParams
from rpp3d.program.options import ProgramOptions
from rpp3d.program.roles import IMAGE, LABEL, Role
from rpp3d.program.schedule import ChainForm


class Slot(NamedTuple):
    """What is known of a named volume at some point of a Program."""

    role: Role
    spec: Spec
    final: DType  # the dtype in which it leaves the pipeline
    is_own: bool = False  # whether it may be changed, which the user's input may not
    negatives: tuple[int, ...] = ()  # values that a label got only to mark the outside
    must_fit: bool = False  # whether outside code gave it values that `final` may be unable to hold


class Context(NamedTuple):
    """What all the Programs of one call have in common."""

    ops: tuple[Any, ...]
    options: ProgramOptions
    may_be_list: bool  # whether a list was given

    def final_dtype(self, key: str, role: Role, given: DType) -> DType:
        chosen = dict(self.options.dtypes).get(key, self.options.dtype)
        return role.final_dtype(given, chosen, any(op.computes(key) for op in self.ops))


# For each sample, the values of the keys that are not volumes. Outside code may change them.
Others = Sequence[dict[str, Any]]


class State:
    """The volumes of one call, as the passes so far have left them."""

    __slots__ = ("batches", "block", "call", "others", "scales")

    def __init__(
        self, batches: dict[str, Batch], block: DrawBlock, call: int, others: Others
    ) -> None:
        self.batches, self.block, self.call, self.others = batches, block, call, others
        self.scales: dict[str, list[Batch]] = {}

    def params(self, index: int) -> StepParams:
        """What a step drew for the samples of this call, which is nothing if it applies to none."""
        drawn, count = self.block.drawn, self.block.drawn.samples // self.block.calls
        rows = slice(self.call * count, (self.call + 1) * count)
        own = {name: values[rows] for name, values in drawn.params[index].items()}
        return own if own and own["on"].any() else {}


class Pass(NamedTuple):
    run: Callable[[State], None]
    words: Sequence[tuple[str, str]]  # for `explain`: a key and a line for each sweep over memory


class Program(NamedTuple):
    """Passes that are planned for some specs. A call only fills in values and launches.

    The specs that outside code gives back are not known ahead, so a Program ends with such a call,
    whose pass goes on with another. `rest` then gives the one for when the specs stay as they are.
    """

    passes: list[Pass]
    rest: Callable[[], "Program"] | None
    slots: Mapping[str, Slot]  # the volumes after the passes

    def run(self, state: State) -> None:
        for run, _ in self.passes:
            run(state)


C_ORDER = "copy into C order"
Slots = tuple[tuple[str, Slot], ...]
Launcher = Callable[[Batch, Batch, State], None]


class Planner:
    """Follows the specs of the named volumes through the fused ops, and collects their passes."""

    def __init__(self, outline: Outline, position: int, slots: Slots, context: Context) -> None:
        self.outline, self.position, self.context = outline, position, context
        self.slots = dict(slots)
        self.passes: list[Pass] = []
        self.rest: Callable[[], Program] | None = None

    @property
    def roles(self) -> dict[str, Role]:
        return {key: slot.role for key, slot in self.slots.items()}

    def program(self) -> Program:
        for key, slot in self.slots.items():
            if not is_usable(slot.spec):
                self.copy(key, "copy to aligned memory")
        while self.position < len(self.outline.fused):
            self.outline.fused[self.position].plan(self)
            if self.rest:
                return Program(self.passes, self.rest, self.slots)
            self.position += 1
        if not self.context.options.goes_on:
            self.convert_to_final()
        return Program(self.passes, None, self.slots)

    def is_needed_later(self, key: str) -> bool:
        """Whether a later op computes with an image's values, which must not be rounded before."""
        later = self.outline.fused[self.position + 1 :]
        return self.context.options.goes_on or any(op.recomputes(key) for op in later)

    def working_dtype(self, key: str) -> DType:
        """The dtype for an image's new values: its final one, unless a later op reads them."""
        slot = self.slots[key]
        return arithmetic_type(slot.spec.dtype) if self.is_needed_later(key) else slot.final

    def note_negatives(self, key: str, values: Iterable[float]) -> None:
        """Records those of a label's new values that are below 0, and so only mark the outside."""
        if (slot := self.slots[key]).role is LABEL:
            negatives = (*slot.negatives, *(int(value) for value in values if value < 0))
            self.slots[key] = slot._replace(negatives=negatives)

    def after_call(self, slots: Mapping[str, Slot]) -> Program:
        """The Program of the ops after the present one, for the volumes that a call has left."""
        return plan_program(slots, self.outline, self.position + 1, self.context)

    def write(
        self,
        key: str,
        words: Sequence[str],
        result: Blueprint | None,
        launch: Launcher,
        source: str | None = None,
    ) -> None:
        """Adds a pass that writes a key anew, or without a `result` in place, from `source`."""
        read = source or key

        def run(state: State) -> None:
            batches = state.batches
            dst = allocate(result) if result else batches[key]
            if not dst.spec.is_empty:
                launch(batches[read], dst, state)
            batches[key] = dst

        if result:
            self.slots[key] = self.slots[key]._replace(spec=result.spec, is_own=True)
        is_empty = self.slots[key].spec.is_empty
        self.passes.append(Pass(run, [] if is_empty else [(key, line) for line in words]))

    def write_empty(self, key: str, result: Blueprint) -> None:
        """Adds a pass that only allocates, for a result without voxels."""
        self.write(key, [], result, lambda *_: None)

    def copy(self, key: str, words: str) -> None:
        spec = self.slots[key].spec
        self.write(
            key, [words], result_like(spec, spec.dtype), lambda src, dst, _: gather(src, dst)
        )

    def own(self, key: str) -> None:
        """Copies a volume, unless it may already be changed in place."""
        if not self.slots[key].is_own:
            self.copy(key, "copy, to leave the input as it is")

    def convert(self, key: str, dtype: DType) -> None:
        slot = self.slots[key]
        if slot.spec.dtype == dtype:
            return
        result, words = result_like(slot.spec, dtype), [f"convert to {dtype}"]
        if slot.must_fit and slot.role is not IMAGE and not dtype.is_float:
            check = functools.partial(_check_fit, key, dtype, min(slot.negatives, default=0))
            self.passes.append(Pass(check, [(key, f"check that {dtype} holds every value")]))
        if slot.role is LABEL:
            # A negative fill saturates to 0 in an unsigned type, but as a bool it would be true.
            zeros = dict.fromkeys(slot.negatives if dtype.name == "bool" else (), 0)
            self.relabel(key, words[0], result, zeros)
        elif result.spec.is_empty:
            self.write_empty(key, result)
        else:
            chain = plan_chain(result.spec, slot.spec, ChainForm((), by_channel=False))
            values, words = chain.bind([])[0], [C_ORDER] * chain.copies_first + words
            self.write(key, words, result, lambda src, dst, _: chain(src, dst, values))

    def relabel(
        self, key: str, words: str, result: Blueprint | None, mapping: Mapping[int, int]
    ) -> None:
        src, values = self.slots[key].spec, np.array([list(mapping.values())], np.int64)
        dst = result.spec if result else src
        look_up: Any = src.is_empty or relabeller(dst, src, tuple(mapping), values)
        self.write(key, [words], result, lambda src, dst, _: look_up(src, dst))

    def convert_to_final(self) -> None:
        chosen = dict(self.context.options.dtypes)
        for key, slot in self.slots.items():
            self.convert(key, chosen.get(key, slot.final))


def _check_fit(key: str, dtype: DType, lowest_marker: int, state: State) -> None:
    check_fit(state.batches[key], key, dtype, lowest_marker)


def check_fit(batch: Batch, key: str, dtype: DType, lowest_marker: int = 0) -> None:
    """Refuses values from outside code that an integer dtype would change."""
    if (value := lost_value(readable(batch), dtype, lowest_marker)) is not None:
        raise ArgumentError(
            f"a function gave {key} the value {value:g}, which its dtype, {dtype}, cannot hold; "
            "round it, pass it in a wider dtype, or change the dtype with an Apply that always "
            "applies"
        )


def plan_program(
    slots: Mapping[str, Slot], outline: Outline, position: int, context: Context
) -> Program:
    """The Program of the fused ops from `position` on."""
    first = next(iter(slots.values())).spec
    return _cached(first, outline, position, tuple(slots.items()), context)


@cached_on_spec
def _cached(_: Spec, outline: Outline, position: int, slots: Slots, context: Context) -> Program:
    return Planner(outline, position, slots, context).program()
