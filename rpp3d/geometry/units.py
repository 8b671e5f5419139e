"""The units in which steps take lengths. Affines and spacings are always in millimetres."""

from typing import Any

from rpp3d.errors import ArgumentError, unknown

MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "angstrom": 1e-7}
_ALSO = {"\u00b5m": "um", "\u03bcm": "um", "micron": "um", "\u00c5": "angstrom"}
_ALSO |= {"millimeter": "mm", "micrometer": "um", "nanometer": "nm"}


def read_unit(value: Any, argument: str, others: tuple[str, ...] = ()) -> str:
    """Reads a unit as its name in `MILLIMETRES`, or as one of `others`."""
    name = _ALSO.get(str(value), str(value))
    if name not in (known := (*others, *MILLIMETRES)):
        raise ArgumentError(f"{argument}: {unknown('unit', value, known)}")
    return name
