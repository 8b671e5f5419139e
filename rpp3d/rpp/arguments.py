"""Reads RPP's ROIs and its tensors of parameters."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.parameters import Ints, host_array, integers
from rpp3d.rpp import status
from rpp3d.rpp.status import coded
from rpp3d.rpp.tensors import Tensor

RoiType = Literal["XYZWHD", "LTFRBB"]


def reals(value: Any, argument: str) -> NDArray[np.float64]:
    array = host_array(value, argument)
    if array.dtype.kind not in "biuf":
        got = "None" if value is None else array.dtype
        raise ArgumentTypeError(f"{argument} must hold real numbers, not {got}")
    return array.astype(np.float64)


def number(value: Any, argument: str) -> float:
    array = reals(value, argument)
    if array.size != 1:
        raise ArgumentError(f"{argument} has shape {array.shape}; expected one number")
    return float(array.item())


def per_sample(value: Any, argument: str, count: int) -> NDArray[np.float64]:
    """Reads (N,) numbers, or one for all samples, as a column."""
    array = reals(value, argument)
    if array.shape not in ((), (count,), (count, 1)):
        raise ArgumentError(
            f"{argument} has shape {array.shape}; expected ({count},), a number for each sample"
        )
    return array.reshape(-1, 1)


def rows(array: NDArray[Any], argument: str, count: int, width: int) -> NDArray[Any]:
    """Reads `width` values for each sample, in rows or flat as in C, or one such row for all."""
    if array.shape == (width,):
        return array[None]
    if array.size != count * width or (array.ndim != 1 and array.shape[:1] != (count,)):
        raise ArgumentError(
            f"{argument} has shape {array.shape}; expected ({count}, {width}), "
            "with a row for each sample"
        )
    return array.reshape(count, width) if count else np.zeros((1, width), np.int64)


def volume_roi(roi: Any, roi_type: Any, x: Tensor) -> tuple[Ints, Ints]:
    """Reads six integers a sample as the start and size of each box, in the batch's columns."""
    if not isinstance(roi_type, str) or roi_type not in ("XYZWHD", "LTFRBB"):
        raise ArgumentError(f"roi_type is {roi_type!r}; expected 'XYZWHD' or 'LTFRBB'")
    return _boxes(x.batch.spec, _key(roi, "roi", x.samples, 6), roi_type, (3, 2, 1), "roi")


def tensor_roi(roi: Any, x: Tensor, argument: str = "roi") -> tuple[Ints, Ints]:
    """Reads each sample's begins and then lengths as a start and size, in the batch's columns."""
    key = _key(roi, argument, x.samples, 2 * len(x.columns))
    return _boxes(x.batch.spec, key, None, x.columns, argument)


def _key(roi: Any, argument: str, count: int, width: int) -> tuple[bytes, str]:
    table = rows(host_array(roi, argument), argument, count, width)
    if table.dtype.kind not in "iu":
        table = integers(table, argument)
    return table.tobytes(), table.dtype.str


@cached_on_spec
def _boxes(
    spec: Spec, key: tuple[bytes, str], kind: str | None, columns: tuple[int, ...], argument: str
) -> tuple[Ints, Ints]:
    given = np.frombuffer(*key).reshape(-1, 2, len(columns))
    table = given.astype(np.float64).clip(-(2**40), 2**40).astype(np.int64)  # sums cannot wrap
    start, size = np.zeros((len(table), 4), np.int64), spec.shape.repeat(len(table), axis=0)
    start[:, columns] = table[:, 0]
    size[:, columns] = table[:, 1] - table[:, 0] + 1 if kind == "LTFRBB" else table[:, 1]
    outside = (start < 0) | (size < 0) | (start + size > spec.shape)
    if not spec.count:
        size[:] = 0
    elif outside.any():
        sample, column = np.argwhere(outside)[0].tolist()
        axis = "CDHW"[column] if kind else f"non-batch axis {columns.index(column)}"
        message = (
            f"{argument} leaves sample {sample} along {axis}: it begins at "
            f"{start[sample, column]} with length {size[sample, column]}, and the axis has "
            f"{spec.shape[0, column]} elements; move or shrink it"
        )
        raise coded(status.ROI_OUT_OF_BOUNDS, BoundsError(message))
    start.flags.writeable = size.flags.writeable = False
    return start, size
