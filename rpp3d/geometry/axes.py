"""Reads an argument that names one axis."""

from typing import Any

from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.parameters import integer


def read_axis(axis: Any, letters: str, shape: tuple[int, ...]) -> str:
    """Reads an axis, by letter or number, as a letter. `letters` names the axes of `shape`."""
    if isinstance(axis, str):
        if len(axis) != 1 or axis.upper() not in letters:
            raise ArgumentError(
                f"axis is {axis!r}; an array of shape {shape} has the axes {', '.join(letters)}"
            )
        return axis.upper()
    number = integer(axis, "axis")
    if not -len(letters) <= number < len(letters):
        raise BoundsError(
            f"axis {number} is out of range for shape {shape}; "
            f"expected {-len(letters)} to {len(letters) - 1}, or a letter of {letters}"
        )
    return letters[number]
