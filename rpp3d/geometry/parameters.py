"""Reads the numbers that users pass. Parameters are always host values."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.storage import tensor_memory
from rpp3d.memory import check_memory

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
# NumPy's own type refuses a list that mixes its integers with Python's.
ArrayLike: TypeAlias = npt.ArrayLike | Sequence["ArrayLike"]


def host_array(value: Any, argument: str) -> NDArray[Any]:
    """Views a parameter as a NumPy array, or says why it cannot be one."""
    if type(value) is np.ndarray:
        return value
    if type(value) is range:  # which NumPy would first make into a list
        check_memory(48 * ((value.stop - value.start) // value.step), argument)
    if hasattr(type(value), "untyped_storage"):  # NumPy would take a tensor's address on trust
        tensor_memory(value, argument)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"{argument} is not a regular array of numbers: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise ArgumentTypeError(
            f"{argument} must be a host value, such as a list or a NumPy array: {error}"
        ) from None


def real_numbers(value: Any, argument: str) -> NDArray[Any]:
    """Reads integers or floats, and keeps their dtype."""
    array = host_array(value, argument)
    if array.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{argument} must be a number or numbers, not {value!r}")
    return array


def boolean(value: Any, argument: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def check_choice(value: Any, argument: str, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{argument} is {value!r}; expected one of {', '.join(choices)}")


def integer(value: Any, argument: str, minimum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise ArgumentTypeError(f"{argument} must be an integer, not {value!r}")
    if minimum is not None and number < minimum:
        raise ArgumentError(f"{argument} is {number}; it must be at least {minimum}")
    return number


def integers(value: Any, argument: str, minimum: int = -MAX_EXTENT) -> Ints:
    """Reads indices or sizes along an axis, as a new array."""
    array = host_array(value, argument)
    if array.size:
        check_memory(8 * array.size, argument)  # a broadcast array may have any size
        huge = array.dtype == object and all(isinstance(v, int) for v in array.flat)
        if array.dtype.kind not in "iu" and not huge:
            raise ArgumentTypeError(f"{argument} must hold integers, not {array.dtype}")
        low, high = int(array.min()), int(array.max())
        if low < minimum or high > MAX_EXTENT:
            raise ArgumentError(
                f"{argument} holds {low if low < minimum else high}; "
                f"its values must be from {minimum} to {MAX_EXTENT}"
            )
    return array.astype(np.int64)


def per_axis(array: NDArray[Any], argument: str, count: int | None = None) -> NDArray[Any]:
    """Turns a scalar, (3,) or (N,3) into one row for all samples or a row for each."""
    if array.ndim == 0:
        return np.full((1, 3), array)
    if array.shape == (3,):
        return array[None]
    if array.ndim == 2 and array.shape[1] == 3 and count in (None, len(array)):
        return array
    raise ArgumentError(
        f"{argument} has shape {array.shape}; expected (3,) for D, H and W, "
        f"or ({'N' if count is None else count}, 3) with a row for each sample"
    )
