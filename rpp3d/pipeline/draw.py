"""The record of what was drawn for a batch."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.parameters import Floats, Ints, host_array, integer, integers, per_axis
from rpp3d.program.drawn import StepParams
from rpp3d.transforms.fields import whole

_VERSION = 1


@dataclass(frozen=True, eq=False)
class Draw:
    """Every random value for one batch, from `Pipeline.draw`.

    `steps` has a (type, values) pair for each step, where those within another follow it. The
    values are arrays with a row for each sample; "on" says which samples the step applies to. A
    step that applies to none has no values.
    """

    shapes: Ints  # (N,3), of the input
    channels: int
    spacing: Floats | None  # (N,3)
    steps: tuple[tuple[str, StepParams], ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draw) and self._plain() == other._plain()

    def to(self, *where: Any, **how: Any) -> Self:
        """Gives the draw itself, which stays on the host when a trainer moves its batch."""
        return self

    def to_json(self) -> str:
        try:
            return json.dumps(self._plain(), allow_nan=False)
        except ValueError:
            raise ArgumentError("the draw holds NaN or infinity, which JSON cannot") from None

    def _plain(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "shapes": _listed(self.shapes),
            "channels": self.channels,
            "spacing": _listed(self.spacing),
            "steps": [
                {"type": step, **{name: _listed(value) for name, value in values.items()}}
                for step, values in self.steps
            ],
        }

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            record = json.loads(text)
            check_version(record["version"], _VERSION, "draw")
            shapes = integers(record["shapes"], "shapes", 1).reshape(-1, 3)
            spacing = np.ones((0, 3)) if record["spacing"] == [] else record["spacing"]
            return cls(
                shapes,
                whole(0)(record["channels"], "channels"),
                read_spacing(spacing, len(shapes)),
                tuple(
                    (str(step.pop("type")), {name: np.array(v) for name, v in step.items()})
                    for step in record["steps"]
                ),
            )
        except Error:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise ArgumentError(f"the text is not a draw from Draw.to_json: {error!r}") from None


def read_draw(draw: Any) -> Draw:
    if not isinstance(draw, Draw):
        raise ArgumentTypeError(
            f"draw is a {type(draw).__name__}; expected a Draw, before the batch"
        )
    return draw


def _listed(value: Any) -> Any:
    return np.asarray(value).tolist()


def check_version(version: Any, newest: int, what: str) -> None:
    if integer(version, "version", 1) > newest:
        raise ArgumentError(
            f"this {what} has version {version}, and this release reads up to {newest}; "
            "upgrade rpp3d"
        )


def read_spacing(spacing: Any, count: int) -> Floats | None:
    """One row for all samples, or one for each."""
    if spacing is None:
        return None
    rows = per_axis(host_array(spacing, "spacing"), "spacing", count)
    if rows.dtype.kind not in "iuf" or not ((rows > 0) & (rows < np.inf)).all():
        raise ArgumentError(
            f"spacing is {spacing!r}; expected positive sizes of a voxel along D, H, W"
        )
    return rows.astype(np.float64)
