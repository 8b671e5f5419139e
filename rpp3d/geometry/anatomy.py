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
