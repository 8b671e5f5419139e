"""How headers place an array in space: its axes, and their lengths."""

from collections.abc import Sequence

import numpy as np

from rpp3d.errors import warn
from rpp3d.io.stored import Array

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between the coordinates of DICOM and ITK, and RAS
KJI = [2, 1, 0, 3]  # the columns of an affine for W, H, D, as those for D, H, W

# Millimetres in each unit of length, under the names that headers use.
_UNITS = {
    1e6: ("km", "kilometer"),
    1e3: ("m", "meter"),
    304.8: ("ft", "foot"),
    100.0: ("dm", "decimeter"),
    25.4: ("in", "inch", "inche"),
    10.0: ("cm", "centimeter"),
    1.0: ("mm", "millimeter", "", "none", "pixel", "px", "voxel"),
    1e-3: ("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "micrometer"),
    1e-6: ("nm", "nanometer"),
    1e-7: ("\u00e5", "\\u00c5", "angstrom"),
    1e-9: ("pm", "picometer"),
    1e-12: ("fm", "femtometer"),
}


def millimetres(unit: object, *, must_know: bool = False) -> float:
    """The length of a unit. No unit at all, or the pixel, counts as a millimetre."""
    name = str(unit).strip().lower().removesuffix("s").replace("metre", "meter")
    if length := next((length for length, names in _UNITS.items() if name in names), None):
        return length
    if must_know:
        raise ValueError(f"its unit of length, {unit!r}, is not known")
    warn(f"a header's unit of length, {unit!r}, is not known, and counts as a millimetre")
    return 1.0


def upright(spacing: Sequence[float], origin: Sequence[float] = (0, 0, 0)) -> Array:
    """The affine of a grid whose W, H and D are x, y and z. Both triples are for x, y, z."""
    affine = np.diag([*spacing, 1.0])[:, KJI]
    affine[:3, 3] = origin
    return affine


def plain_axes(shape: tuple[int, ...]) -> str:
    """The axes of an array that does not name them."""
    if len(shape) in (3, 4) or (len(shape) == 5 and shape[0] == 1):
        return "CCDHW"[-len(shape) :]
    if len(shape) == 5 and shape[-1] == 1:
        return "CDHWC"
    raise ValueError(f"it has shape {shape}; expected D, H, W or C, D, H, W")


def named_axes(names: Sequence[str]) -> str:
    """The axes of an array that names them as x, y and z."""
    letters = {"z": "D", "y": "H", "x": "W", "t": "T", "time": "T"}
    return "".join(letters.get(name.lower(), "C") for name in names)
