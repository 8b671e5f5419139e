"""Readers for the arguments of steps. Each checks a value and gives it its one stored form."""

import math
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, unknown
from rpp3d.geometry.anatomy import ANATOMICAL, anatomical_names
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import integer, integers
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.program.domains import EXTENDED, FINITE
from rpp3d.program.roles import IMAGE, LABEL, MAP, MINIMUM, ROLES, Fill

Reader = Callable[[Any, str], Any]


def is_sequence(value: Any) -> bool:
    if isinstance(value, range):
        return not value[sys.maxsize :]  # a longer one has no len
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def optional(reader: Reader) -> Reader:
    return lambda value, argument: None if value is None else reader(value, argument)


def each(reader: Reader, most: int = 2**16) -> Reader:
    def read(value: Any, argument: str) -> tuple[Any, ...]:
        if not is_sequence(value):
            raise ArgumentTypeError(f"{argument} is {value!r}; expected a list")
        if not 1 <= len(value) <= most:
            raise ArgumentError(f"{argument} has {len(value)} items; expected 1 to {most}")
        return tuple(reader(item, f"{argument}[{n}]") for n, item in enumerate(value))

    return read


def one_or_each(reader: Reader) -> Reader:
    return lambda value, argument: (each(reader) if is_sequence(value) else reader)(value, argument)


def triple(reader: Reader) -> Reader:
    """Reads one value for D, H and W, or one for each."""

    def read(value: Any, argument: str) -> tuple[Any, ...]:
        if not is_sequence(value):
            return (reader(value, argument),) * 3
        if len(value) != 3:
            raise ArgumentError(
                f"{argument} is {value!r}; expected one value, or three for D, H, W"
            )
        return tuple(each(reader)(value, argument))

    return read


def whole(low: int, high: int | None = None) -> Reader:
    def read(value: Any, argument: str) -> int:
        number = integer(value, argument, low)
        if high is None:
            return int(integers(number, argument))
        if number > high:
            raise ArgumentError(f"{argument} is {number}; it must be at most {high}")
        return number

    return read


label_value = whole(-(2**63), 2**63 - 1)
read_size = triple(whole(1))


def region(value: Any, argument: str) -> tuple[int, ...]:
    """Reads a label, or several."""
    values = sorted(value) if isinstance(value, set | frozenset) else value
    return tuple(each(label_value)(values if is_sequence(values) else [values], argument))


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected true or false")
    return bool(value)


def text(value: Any, argument: str) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected a string")
    return value


def a_function(value: Any, argument: str) -> Any:
    if not callable(value):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected a function")
    return value


def key_names(value: Any, argument: str) -> tuple[str, ...]:
    """Reads the names of some keys of a batch, or the name of one."""
    return tuple(each(text)([value] if isinstance(value, str) else value, argument))


def distinct_keys(value: Any, argument: str) -> tuple[str, ...]:
    if len(set(keys := key_names(value, argument))) < len(keys):
        raise ArgumentError(f"{argument} is {value!r}; name each key once")
    return keys


def one_of(names: Iterable[str]) -> Reader:
    known = tuple(names)

    def read(value: Any, argument: str) -> str:
        if text(value, argument) not in known:
            raise ArgumentError(f"{argument}: {unknown('name', value, known)}")
        return str(value)

    return read


read_border = one_of(BORDERS)
read_interpolation = one_of(("nearest", "linear", "cubic"))


def letters(value: Any, argument: str) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected letters, such as 'HW'")
    chosen = value.upper()
    if len(set(chosen) & set(SPATIAL)) != len(chosen):
        raise ArgumentError(f"{argument} is {value!r}; expected each of D, H, W at most once")
    return chosen


def letter_count(fewest: int, most: int) -> Reader:
    """Reads so many of the letters D, H and W."""
    count = str(most) if fewest == most else f"{fewest} to {most}"

    def read(value: Any, argument: str) -> str:
        if not fewest <= len(chosen := letters(value, argument)) <= most:
            raise ArgumentError(f"{argument} is {value!r}; expected {count} of the letters D, H, W")
        return chosen

    return read


def keyed(names: Iterable[str], reader: Reader) -> Reader:
    known = tuple(names)

    def read(value: Any, argument: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ArgumentTypeError(f"{argument} is {value!r}; expected a mapping from {known}")
        if wrong := [key for key in value if key not in known]:
            raise ArgumentError(f"{argument}: {unknown('key', wrong[0], known)}")
        return {key: reader(value[key], f"{argument}[{key!r}]") for key in known if key in value}

    return read


def by_axis(reader: Reader) -> Reader:
    """Reads what `triple` does, or a mapping from some of the letters D, H and W."""
    return lambda value, argument: (
        keyed(SPATIAL, reader) if isinstance(value, Mapping) else triple(reader)
    )(value, argument)


def pair(value: Any, argument: str) -> tuple[int, ...]:
    if not is_sequence(value) or len(value) != 2:
        raise ArgumentError(f"{argument} is {value!r}; expected a pair of integers")
    return tuple(each(label_value)(value, argument))


def ascending_pair(value: Any, argument: str) -> tuple[float, ...]:
    ends = tuple(each(FINITE)(value, argument))
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ArgumentError(f"{argument} is {value!r}; expected a lower and a higher end")
    return ends


def _disjoint_pairs(value: Any, argument: str) -> tuple[tuple[int, int], ...]:
    pairs = tuple(each(pair)(value, argument))
    if len({number for both in pairs for number in both}) != 2 * len(pairs):
        raise ArgumentError(f"{argument} is {value!r}; a number may be in only one pair")
    return pairs


swaps = optional(keyed((*SPATIAL, *ANATOMICAL), _disjoint_pairs))


def mirror_axes(value: Any, argument: str) -> str:
    return ",".join(anatomical_names(value)) or letters(value, argument)


def _fill_value(value: Any, argument: str) -> float:
    if isinstance(value, numbers.Integral):  # a large label must stay exact
        return int(value)
    # One NaN for all, so that two fills that are NaN compare equal within their containers.
    is_nan = isinstance(value, numbers.Real) and math.isnan(value)
    return math.nan if is_nan else EXTENDED(value, argument)


def _fill_or_minimum(value: Any, argument: str) -> float | str:
    return (
        one_of([MINIMUM])(value, argument) if type(value) is str else _fill_value(value, argument)
    )


def fills(value: Any, argument: str, reader: Reader = _fill_or_minimum) -> Fill:
    """Reads one fill for all roles, or a mapping in which a missing role gets 0."""
    if not isinstance(value, Mapping):
        fill: Fill = reader(value, argument)
        return fill
    by_role = dict(keyed((IMAGE.name, LABEL.name, MAP.name), reader)(value, argument))
    if by_role.get(LABEL.name) == MINIMUM:
        raise ArgumentError(f"{argument}['label'] is {MINIMUM!r}; a label's fill is a number")
    return by_role


def numeric_fills(value: Any, argument: str) -> Fill:
    return fills(value, argument, _fill_value)


def read_roles(value: Any, argument: str) -> dict[str, str | None]:
    if not isinstance(value, Mapping):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected a mapping from key to role")
    read_role = optional(one_of(ROLES))
    return {
        text(k, f"a key of {argument}"): read_role(v, f"{argument}[{k!r}]")
        for k, v in value.items()
    }
