"""Points and boxes in a batch: shared out among its samples, and put together again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.inputs import item_count
from rpp3d.program.planner import Others
from rpp3d.program.positions import flags_key, moved
from rpp3d.program.roles import Role


class Coordinates(NamedTuple):
    """The keys that have the role of points or boxes."""

    roles: Mapping[str, Role]

    def check(self, given: Any, samples: int, is_single: bool) -> None:
        """Refuses a batch in which such a key does not have rows for each sample."""
        for key in self.held_by(given) if not is_single else ():
            value = given[key]
            if item_count(value) != samples or (hasattr(value, "shape") and len(value.shape) != 3):
                found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else "another form"
                raise ArgumentError(
                    f"{key} has {found}; for {samples} samples, expected a list of {samples} "
                    f"arrays (K, {self.roles[key].width} or more), or one with {samples} in front"
                )

    def held_by(self, given: Any) -> list[str]:
        return [key for key in self.roles if key in given] if isinstance(given, Mapping) else []

    def results(self, given: Any, others: Others, is_single: bool, sizes: Ints) -> dict[str, Any]:
        """The samples' rows and flags in the form in which they were given."""
        results: dict[str, Any] = {}
        for key in self.held_by(others[0] if others else given):
            stacks = not is_single and key in self.held_by(given) and hasattr(given[key], "shape")
            both: tuple[Any, Any]
            if not others:
                both = given[key], np.zeros(given[key].shape[:2], bool) if stacks else []
            else:
                both = moved(others, key, self.roles[key], None, sizes, stacks)
            results[key], results[flags_key(key)] = (own[0] if is_single else own for own in both)
        return results
