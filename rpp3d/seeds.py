"""Seeds, and the hash that mixes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import host_array

Keys = NDArray[np.uint64]

# NumPy is quicker with arrays that have no axes than with scalars.
_GOLDEN, _FIRST, _SECOND, _27, _30, _31 = (
    np.array(number, np.uint64)
    for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 27, 30, 31)
)


def mix(x: Keys) -> Keys:
    """Applies SplitMix64's finaliser. `x` needs an axis, as NumPy warns when scalars wrap."""
    x = x ^ x >> _30
    x *= _FIRST
    x ^= x >> _27
    x *= _SECOND
    x ^= x >> _31
    return x


def as_keys(value: Any, argument: str) -> Keys:
    """Reads integers of up to 64 bits, signed or not, and keeps the shape that they came in."""
    if all(type(v) is int and 0 <= v < 2**64 for v in (value if type(value) is list else [value])):
        return np.array(value, np.uint64)
    if not hasattr(value, "dtype"):  # NumPy would make floats of large ones beside small ones
        array = np.array(value, object)
        if not all(isinstance(v, int | np.integer) and type(v) is not bool for v in array.flat):
            raise ArgumentTypeError(f"{argument} must be an integer or integers, not {value!r}")
        if not all(-(2**63) <= int(v) < 2**64 for v in array.flat):
            raise ArgumentError(f"{argument} must fit in 64 bits")
        return np.array([int(v) % 2**64 for v in array.flat], np.uint64).reshape(array.shape)
    array = host_array(value, argument)
    if array.size and array.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{argument} must hold integers, not {array.dtype}")
    return array.astype(np.uint64)


def sample_seeds(seed: Any, count: int) -> Keys:
    """One seed for each sample, as given or from a scalar and the sample's position."""
    keys = as_keys(seed, "seed")
    if keys.ndim == 0:
        keys = mix(keys[None]) + np.arange(count, dtype=np.uint64) * _GOLDEN
    if keys.shape != (count,):
        raise ArgumentError(f"seed has shape {keys.shape}; expected a scalar or ({count},)")
    return keys
