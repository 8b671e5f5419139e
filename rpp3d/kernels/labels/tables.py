"""The keys and values of labels.hip, as the bits that stand for whole numbers in a dtype."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.dtypes import DType

Bits = NDArray[np.unsignedinteger[Any]]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_ATTEMPTS = 2048
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class KeyTable(NamedTuple):
    """The values that a look-up matches, as its kernel takes them."""

    bits: Bits  # ascending, and never empty
    columns: NDArray[np.intp]  # where each was among the keys given; empty if none can match
    multiplier: int  # 0 if the table is long


def short_length(value_bytes: int) -> int:
    """How many values travel in a job."""
    return max(64 // value_bytes, 16)


def encode(numbers: NDArray[Any], dtype: DType) -> tuple[Bits, NDArray[np.bool_]]:
    """The numbers' bits, and whether the dtype holds each exactly."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            cast = numbers.astype("float32" if dtype.name == "bfloat16" else dtype.name)
        held = cast.astype(object) == numbers.astype(object)  # Python compares them exactly
        if dtype.name == "bfloat16":
            held &= cast.view(np.uint32) & 0xFFFF == 0
            cast = (cast.view(np.uint32) >> 16).astype(np.uint16)
    else:
        cast = numbers.astype(dtype.name)
        held = cast == numbers
    bits = cast.view(_UNSIGNED[dtype.size])
    return bits.byteswap() if dtype.swapped else bits, held


def arrange_keys(keys: tuple[int, ...], dtype: DType, short: int) -> KeyTable:
    """Sorts the keys that the dtype can hold. Zero stands in if there are none."""
    low, high = 0, 1
    if dtype.is_float:
        low, high = -(2**1023), 2**1023
    elif dtype.name != "bool":
        low, high = np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    columns = np.array([k for k, key in enumerate(keys) if low <= key <= high], np.intp)
    numbers = np.array([int(keys[k]) for k in columns], object if dtype.is_float else dtype.name)
    bits, held = encode(numbers, dtype)
    bits, first = np.unique(bits[held], return_index=True)
    if not len(bits):
        bits = np.zeros(1, bits.dtype)
    return KeyTable(bits, columns[held][first], _multiplier(bits) if len(bits) <= short else 0)


def _multiplier(keys: Bits) -> int:
    """A factor with which `slot_of` tells all keys apart, or 0. The low byte is tried first."""
    word = np.dtype(np.uint64 if keys.itemsize == 8 else np.uint32)
    shift = 8 * word.itemsize - 8
    tried = (np.arange(_ATTEMPTS, dtype=np.uint64) * _ODD).astype(word)
    tried[0] = 1 << shift
    for some in (tried[:16], tried[16:]):
        slots = np.sort(some[:, None] * keys.astype(word) >> word.type(shift), axis=1)
        distinct = (slots[:, 1:] != slots[:, :-1]).all(axis=1)
        if distinct.any():
            return int(some[distinct.argmax()])
    return 0
