"""The values that parameters may have. Functions, steps and replayed draws all go by these."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Domain:
    """A range of numbers. Calling it reads one number, and refuses any that lies outside."""

    name: str
    low: float
    high: float

    def __call__(self, value: Any, argument: str) -> float:
        if getattr(value, "ndim", None) == 0:  # such as a tensor's mean
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise ArgumentTypeError(f"{argument} is {value!r}; expected a number")
        try:
            number = float(value)
        except OverflowError:
            raise ArgumentError(f"{argument} is beyond the largest float") from None
        if not self.low <= number <= self.high:
            raise ArgumentError(f"{argument} is {value}; it must be {self.name}")
        return number


FINITE = Domain("finite", -_LARGEST, _LARGEST)
POSITIVE = Domain("positive", 1e-30, _LARGEST)
NOT_NEGATIVE = Domain("zero or more", 0, _LARGEST)
PROBABILITY = Domain("from 0 to 1", 0, 1)
FRACTION = Domain("above 0 and at most 1", 1e-30, 1)
EXTENDED = Domain("a number or infinite", -math.inf, math.inf)

# The parameters that a function and a step have in common, where not any finite number will do.
BLUR_SIGMA = NOISE_STD = NOT_NEGATIVE
CLIP_BOUND = EXTENDED
GAMMA_EXPONENT = NORMALIZE_STD = POSITIVE
RESOLUTION_SCALE = FRACTION
