"""Makes a volume of slices that each have a place of their own.

ITK's series reader only warns of gaps, and drops a gantry's tilt.
"""

import numpy as np

from rpp3d.io.stored import Array

_POSITION_TOLERANCE = 0.05  # of the step between slices; positions are rounded decimals
_AXES_TOLERANCE = 1e-3


def by_position(names: list[str], affines: Array) -> tuple[list[int], Array]:
    """The slices' order along their normal, and the affine that puts each in its place."""
    in_plane = affines[:, :3, 1:3]
    deviations = abs(in_plane - in_plane[0]).max(axis=(1, 2)) / abs(in_plane[0]).max()
    if deviations.max() > _AXES_TOLERANCE:
        raise ValueError(
            f"its slices {names[0]} and {names[deviations.argmax()]} differ in direction or pixel "
            "spacing; move localizers and other views out of the folder"
        )
    normal = np.cross(in_plane[0, :, 1], in_plane[0, :, 0])
    heights = affines[:, :3, 3] @ normal / np.linalg.norm(normal)
    order = np.argsort(heights, kind="stable")
    gaps = np.diff(heights[order])

    def pair(gap: np.integer) -> str:
        return f"{names[order[gap]]} and {names[order[gap + 1]]}"

    if gaps.min() <= _AXES_TOLERANCE * gaps.max():
        raise ValueError(
            f"its slices {pair(gaps.argmin())} have the same position; they are copies, or of "
            "several times or echoes, which have to be kept apart"
        )
    affine, positions = affines[order[0]].copy(), affines[order, :3, 3]
    affine[:3, 0] = (positions[-1] - positions[0]) / len(gaps)
    off = positions - np.linspace(positions[0], positions[-1], len(names))
    if np.linalg.norm(off, axis=1).max() > _POSITION_TOLERANCE * gaps.mean():
        raise ValueError(
            f"its slices have uneven spacing: {pair(gaps.argmax())} are {gaps.max():g} mm apart, "
            f"and {pair(gaps.argmin())} {gaps.min():g} mm; a slice may be missing, or else "
            "resample the series"
        )
    return order.tolist(), affine
