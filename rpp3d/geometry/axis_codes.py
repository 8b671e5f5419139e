"""Codes such as "RAS", which say where in the body the axes W, H and D point."""

from typing import Any

from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.anatomy import orientation

_LETTERS = "RLAPSI"  # for x, y and z of an affine: the positive end, and then the negative


def read_axis_codes(value: Any, argument: str) -> str:
    """Reads one of the 48 codes, and gives it in capitals."""
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected three letters, such as 'RAS'")
    codes = value.upper()
    if sorted(_LETTERS.find(letter) // 2 for letter in codes) != [0, 1, 2]:
        raise ArgumentError(
            f"{argument} is {value!r}; expected one each of R or L, A or P, and S or I, for where "
            "W, H and D point, such as 'RAS'"
        )
    return codes


def reorientation(affine: NDArray[Any], codes: str) -> tuple[list[int], list[bool]]:
    """Finds which present axis becomes D, H and W under the codes, and which are reversed."""
    nearest, order, reverses = orientation(affine), [], []
    for letter in reversed(codes):
        world, is_negative = divmod(_LETTERS.index(letter), 2)
        order.append(nearest[world])
        reverses.append(bool(affine[world, nearest[world]] < 0) != bool(is_negative))
    return order, reverses
