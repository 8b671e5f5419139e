"""Dtypes and single values as kernels see them."""

import math
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.parameters import host_array

FLOAT32, FLOAT64 = as_dtype("float32"), as_dtype("float64")


def ctype(dtype: DType) -> str:
    """The type's name in numbers.h."""
    name = {"bool": "boolean", "bfloat16": "bf16"}.get(dtype.name)
    name = name or f"{dtype.name[0]}{8 * dtype.size}"
    return f"Swapped<{name}>" if dtype.swapped else name


def arithmetic_type(*dtypes: DType) -> DType:
    return FLOAT64 if any(dtype.name == "float64" for dtype in dtypes) else FLOAT32


def exact_type(*dtypes: DType) -> DType:
    """As `arithmetic_type`, but float64 also for integers that float32 would round."""
    is_wide = any(dtype.size >= 4 and dtype.name != "float32" for dtype in dtypes)
    return FLOAT64 if is_wide else FLOAT32


def fill_pattern(fill: Any, dtype: DType, argument: str = "fill") -> int:
    """The value's bytes, repeated to make eight. An integer dtype must hold it exactly."""
    if type(fill) is int and fill == 0:
        return 0
    array = host_array(fill, argument)
    value = array.item() if array.ndim == 0 else None
    if not isinstance(value, int | float):
        raise ArgumentTypeError(f"{argument} must be one number, not {fill!r}")
    data = _float_bytes(value, dtype) if dtype.is_float else _integer_bytes(value, dtype)
    if data is None:
        raise ArgumentError(f"{argument} is {value}, which {dtype} cannot hold")
    return int.from_bytes((data[::-1] if dtype.swapped else data) * (8 // dtype.size), "little")


def _integer_bytes(value: float, dtype: DType) -> bytes | None:
    limits = None if dtype.name == "bool" else np.iinfo(dtype.name)
    low, high = (limits.min, limits.max) if limits else (0, 1)
    if not low <= value <= high or value != int(value):
        return None
    return int(value).to_bytes(dtype.size, "little", signed=low < 0)


def _float_bytes(value: float, dtype: DType) -> bytes | None:
    if isinstance(value, int) and abs(value) >= 2**1023:
        return None
    with np.errstate(over="ignore"):
        rounded = np.array(float(value), "float32" if dtype.name == "bfloat16" else dtype.name)
    if math.isfinite(value) and not np.isfinite(rounded):
        return None
    if dtype.name != "bfloat16":
        return rounded.tobytes()
    bits = int(rounded.view(np.uint32))
    return (0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(
        2, "little"
    )
