"""Which axis of an array runs along which axis of the body."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.layouts import SPATIAL

ANATOMICAL = ("LR", "AP", "SI")  # along x, y and z of RAS
_ORDERS = list(itertools.permutations(range(3)))


def orientation(affine: NDArray[Any]) -> tuple[int, ...]:
    """Finds the nearest of the axes D, H, W, as 0, 1 or 2, for each of LR, AP and SI."""
    linear = affine[:3, :3]
    cosines = (abs(linear) / np.linalg.norm(linear, axis=0)).tolist()
    return max(_ORDERS, key=lambda order: sum(cosines[k][a] for k, a in enumerate(order)))


def anatomical_letters(affine: NDArray[Any]) -> dict[str, str]:
    """Maps each of "LR", "AP" and "SI" to the letter of the nearest axis."""
    return {name: SPATIAL[a] for name, a in zip(ANATOMICAL, orientation(affine), strict=True)}


def resolve_anatomy(axes: Any, affine: NDArray[Any]) -> Any:
    """Turns anatomical names into the letters of their axes, and leaves other `axes` alone."""
    names = anatomical_names(axes)
    return "".join(map(anatomical_letters(affine).__getitem__, names)) if names else axes


def anatomical_names(axes: Any) -> tuple[str, ...]:
    """Reads the names in "LR", "LR,SI" or ("LR", "SI"), and gives none for any other `axes`."""
    parts = axes.replace(",", " ").split() if isinstance(axes, str) else axes
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        return ()
    names = tuple(part.upper() for part in parts)
    return names if len(set(names) & set(ANATOMICAL)) == len(names) else ()
