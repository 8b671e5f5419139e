"""Whether two affines put each voxel in the same place."""

import itertools
from collections.abc import Sequence

import numpy as np

from rpp3d.geometry.parameters import Floats

GRID_TOLERANCE = 0.02  # voxels; a qform's float32 quaternion misses a far corner by nearly this


def grid_distance(affine: Floats, other: Floats, size: Sequence[int]) -> float:
    """Finds how many voxels apart the two affines put a volume of this size, at most."""
    if affine.tobytes() == other.tobytes():
        return 0.0
    corners = np.array([*itertools.product(*((-0.5, n - 0.5) for n in size), (1,))]).T
    return float(abs(np.linalg.solve(affine, other @ corners) - corners).max())
