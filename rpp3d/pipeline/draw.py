"""The record of what was drawn for a batch."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.parameters import Floats, Ints, host_array, integer, integers, per_axis
from rpp3d.program.drawn import StepParams
from rpp3d.transforms.fields import whole

_VERSION = 1


# It is not frozen, since Lightning assigns the fields of a copy when it converts a batch's floats.
@dataclass(eq=False)
class Draw:
    """Holds every random value for one batch. `Pipeline.draw` makes one.

    `Pipeline.apply` replays a draw, and `Pipeline.invert` undoes it. A draw holds no fixed
    arguments, such as a crop's size, so keep the pipeline with it. Draws with the same values
    compare equal.

    Args:
        shapes: The D, H and W of each input sample, as (N, 3).
        channels: The number of channels of all images together.
        spacing: The size of each sample's voxels, as (N, 3), or None.
        steps: A pair for each step, of its type's name and a dict of its values. The steps within
            a `OneOf` or a `Compose` follow it. Each value is an array with a row for each sample,
            and "on" marks the samples that the step applies to. A step that applies to none has
            no values.

    >>> pipe = rpp3d.Pipeline([T.RandomCrop(2)], seed=0)
    >>> image = np.arange(5 * 5 * 5, dtype=np.float32).reshape(1, 1, 5, 5, 5)
    >>> draw = pipe.draw(image)
    >>> name, values = draw.steps[0]
    >>> name, values["start"].tolist()
    ('RandomCrop', [[3, 1, 2]])
    >>> pipe.apply(draw, image)[0, 0, 0, 0].tolist()
    [82.0, 83.0]
    """

    shapes: Ints
    channels: int
    spacing: Floats | None
    steps: tuple[tuple[str, StepParams], ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draw) and self._plain() == other._plain()

    def to(self, *where: object, **how: object) -> Self:
        """Gives the draw itself, which stays on the host when a trainer moves its batch.

        Args:
            where, how: The arguments of a tensor's `to`, which are ignored.
        """
        return self

    def to_json(self) -> str:
        """Gives the draw as JSON, in version 1 of its format."""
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
        """Reads a draw from JSON. A version newer than this release's is refused.

        Args:
            text: What `to_json` gave.
        """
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
    """Gives a spacing as one row for all samples, or as one for each."""
    if spacing is None:
        return None
    rows = per_axis(host_array(spacing, "spacing"), "spacing", count)
    if rows.dtype.kind not in "iuf" or not ((rows > 0) & (rows < np.inf)).all():
        raise ArgumentError(
            f"spacing is {spacing!r}; expected positive sizes of a voxel along D, H, W"
        )
    return rows.astype(np.float64)
