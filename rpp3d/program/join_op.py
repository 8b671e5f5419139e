"""The op that joins the channels of several volumes."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.kernels.labels.lookup import copy_converted
from rpp3d.program.buffers import result_like
from rpp3d.program.ops import Op, Value, roles_of
from rpp3d.program.planner import Planner, Slot, State
from rpp3d.program.roles import LABEL, Role


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinOp(Op):
    """Writes the channels of `keys`, in that order, into the volume `into`."""

    keys: tuple[str, ...]
    into: str

    @property
    def is_local(self) -> bool:
        return True

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        for key in self.keys:
            if key not in roles:
                raise ArgumentError(f"keys holds {key!r}, which is not a volume with a role")
        return list(self.keys)

    def outputs(self, values: Mapping[str, Value]) -> dict[str, Value]:
        first, *others = (values[key] for key in self.inputs(roles_of(values)))
        channels = first.channels + sum(value.channels for value in others)
        return {self.into: Value(first.role, channels, None if others else first.like)}

    def recomputes(self, key: str) -> bool:
        return key in self.keys

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return roles.get(self.keys[0]) is LABEL

    def plan(self, planner: Planner) -> None:
        parts = [planner.slots[key] for key in self.keys]
        role, dtype = parts[0].role, _holding_all([part.spec.dtype for part in parts])
        starts = [0, *itertools.accumulate(int(part.spec.shape[0, 0]) for part in parts)]
        result = result_like(parts[0].spec, dtype, channels=starts[-1])
        final = planner.context.final_dtype(self.into, role, _holding_all([p.final for p in parts]))
        negatives = tuple(value for part in parts for value in part.negatives)
        must_fit = any(part.must_fit for part in parts)
        planner.slots[self.into] = Slot(role, result.spec, final, True, negatives, must_fit)

        def launch(_: Batch, dst: Batch, state: State) -> None:
            for key, start in zip(self.keys, starts, strict=False):
                src = state.batches[key]
                copy_converted(src, dst.narrow(np.array([[start, 0, 0, 0]]), src.spec.shape))

        words = [f"{self.name}: copy {key}" for key in self.keys]
        planner.write(self.into, words, result, launch, self.keys[0])


def _holding_all(dtypes: list[DType]) -> DType:
    """The dtype that NumPy would give them together."""
    if len({dtype.name for dtype in dtypes}) == 1:
        return dtypes[0]._replace(swapped=False)
    return as_dtype(
        np.result_type(*("float32" if d.name == "bfloat16" else d.name for d in dtypes))
    )
