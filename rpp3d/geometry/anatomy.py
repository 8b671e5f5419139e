"""Which axis of an array runs along which axis of the body."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

ANATOMICAL = ("LR", "AP", "SI")  # along x, y and z of RAS
_ORDERS = list(itertools.permutations(range(3)))


def orientation(affine: NDArray[Any]) -> tuple[int, ...]:
    """For each of LR, AP and SI, the nearest of the axes D, H, W, as 0, 1 or 2."""
    linear = affine[:3, :3]
    cosines = (abs(linear) / np.linalg.norm(linear, axis=0)).tolist()
    return max(_ORDERS, key=lambda order: sum(cosines[k][a] for k, a in enumerate(order)))


def anatomical_names(axes: Any) -> tuple[str, ...]:
    """The names in "LR", "LR,SI" or ("LR", "SI"), or none if `axes` is anything else."""
    parts = axes.replace(",", " ").split() if isinstance(axes, str) else axes
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        return ()
    names = tuple(part.upper() for part in parts)
    return names if len(set(names) & set(ANATOMICAL)) == len(names) else ()
