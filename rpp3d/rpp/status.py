"""RPP's status codes, which the errors of its calls carry as `.status`."""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from rpp3d.arrays.dynamo import graph_break
from rpp3d.errors import BackendError, Error

UNSPECIFIED, ARGUMENTS, NOT_IMPLEMENTED = -1, -2, -6
SRC_CHANNELS, DST_CHANNELS = -7, -8
SRC_LAYOUT, DST_LAYOUT = -9, -10
SRC_DTYPE, DST_DTYPE = -11, -12
ROI_OUT_OF_BOUNDS, LAYOUT_MISMATCH = -17, -18
SRC_DIMS, DST_DIMS, DIM_LENGTHS, AXIS = -23, -24, -25, -26
GPU_LAUNCH, GPU_RUNTIME = -28, -29

# The back ends name the function of HIP or CUDA that failed. The compilers' are hiprtc* and nvrtc*.
_RUNTIME_FAILURE = re.compile(r"(?:hip|cu)([A-Z]\w*) failed with ")

P = ParamSpec("P")
R = TypeVar("R")


def coded(status: int, error: Error) -> Error:
    """Gives the error this status, unless it has one, and returns it."""
    vars(error).setdefault("status", status)
    return error


def with_status(call: Callable[P, R]) -> Callable[P, R]:
    """Gives a status to the errors that come from code which knows nothing of RPP."""

    @functools.wraps(call)
    def wrapper(*arguments: P.args, **named: P.kwargs) -> R:
        try:
            return call(*arguments, **named)
        except Error as error:
            coded(_backend_status(error) if isinstance(error, BackendError) else ARGUMENTS, error)
            raise

    return graph_break(wrapper)


def _backend_status(error: BackendError) -> int:
    if not (failure := _RUNTIME_FAILURE.match(str(error))):
        return UNSPECIFIED
    return GPU_LAUNCH if failure[1].endswith("LaunchKernel") else GPU_RUNTIME
