"""The types of the steps' arguments, apart from the random ones in distributions.py."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.types import Array, Number

# One number or several. An array may be of any framework, such as a tensor's mean.
Numbers = Number | Array | Sequence[Number | Array]
NumberList = Sequence[float] | NDArray[Any]
Integer = int | np.integer[Any]
Integers = Sequence[int] | NDArray[np.integer[Any]]
# One integer for D, H and W, or one for each.
Size = Integer | Integers
# A label, or several that count as one.
Region = Integer | Integers | Set[int]
LabelPairs = Sequence[Integers] | NDArray[np.integer[Any]]
ImageInterpolation = Literal["nearest", "linear", "cubic"]
Morphology = Literal["dilate", "erode", "close", "open"]
# One value for all roles, or a value for each by its name.
Fill = float | Literal["minimum"] | Mapping[str, float | Literal["minimum"]]
