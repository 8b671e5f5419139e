"""The types in public signatures, by which a type checker knows that a tensor gives a tensor."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from rpp3d.arrays.allocator import Array as Array
from rpp3d.arrays.volume import Volume

# One array or Volume, or a list of samples whose sizes may differ.
Arrays = Array | Volume | Sequence[Array] | Sequence[Volume]
ArrayT = TypeVar("ArrayT", bound=Array)
ArraysT = TypeVar("ArraysT", bound=Arrays)

Number = float | np.integer[Any] | np.floating[Any] | np.bool_
Border = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Interpolation = Literal["nearest", "linear", "cubic", "label"]
Blend = Literal["mean", "gaussian"]
