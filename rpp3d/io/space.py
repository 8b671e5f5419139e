"""How headers place an array in space: its axes, and their lengths."""

from collections.abc import Sequence

import numpy as np

from rpp3d.io.stored import Array

# Millimetres in each unit of length, under the names that headers use.
_UNITS = {
    1e3: ("m", "meter", "metre"),
    25.4: ("in", "inch", "inche"),
    10.0: ("cm", "centimeter"),
    1e-3: ("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-7: ("\u00e5", "\\u00c5", "angstrom"),
    1e-9: ("pm", "picometer"),
}


def millimetres(unit: object) -> float:
    """The length of a unit. One that is not known counts as a millimetre."""
    name = str(unit).strip().lower().removesuffix("s")
    return next((length for length, names in _UNITS.items() if name in names), 1.0)


def upright(spacing: Sequence[float], origin: Sequence[float] = (0, 0, 0)) -> Array:
    """The affine of a grid whose W, H and D are x, y and z. Both triples are for x, y, z."""
    affine = np.diag([*spacing, 1.0])[:, [2, 1, 0, 3]]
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
    return "".join({"z": "D", "y": "H", "x": "W"}.get(name.lower(), "C") for name in names)
