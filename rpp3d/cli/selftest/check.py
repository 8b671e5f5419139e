"""What a check of the self-test is, and the data that checks share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rpp3d.cli.devices import Transfer
from rpp3d.cli.selftest.references import Array

Outcome = tuple[Any, Array]  # a result on the device, and what it should be


class Check(NamedTuple):
    name: str
    run: Callable[[Transfer], Outcome]
    tolerance: float = 0  # the largest difference allowed
    side_stream: bool = False


SHAPE = (2, 2, 12, 20, 32)  # several blocks for each sample, in aligned rows
RAGGED = (2, 2, 11, 19, 37)


def data(shape: tuple[int, ...], dtype: str = "float32") -> Array:
    """Integers from 0 to 255, or standard normal floats."""
    rng = np.random.default_rng(shape)
    values = rng.normal(size=shape) if np.dtype(dtype).kind == "f" else rng.integers(0, 256, shape)
    return values.astype(dtype)


def op_check(
    name: str,
    op: Callable[[Any], Any],
    reference: Callable[[Array], Array],
    tolerance: float = 0,
    shape: tuple[int, ...] = SHAPE,
    dtype: str = "float32",
) -> Check:
    def run(device: Transfer) -> Outcome:
        x = data(shape, dtype)
        return op(device.put(x)), reference(x)

    return Check(name, run, tolerance)
