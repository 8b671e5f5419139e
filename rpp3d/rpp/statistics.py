"""RPP's normalize."""

from typing import Any

from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.reduce.groups import Columns, Reals, group_counts, normalize_groups
from rpp3d.rpp import status
from rpp3d.rpp.arguments import number, reals, tensor_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import companion, source


@with_status
def normalize(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    axis_mask: int,
    mean: Any,
    std: Any,
    compute: int,
    scale: float,
    shift: float,
    roi: Any,
) -> Any:
    """(x − mean)·scale/std + shift. Bit i of `axis_mask` reduces non-batch axis i.

    Bit 0 of `compute` asks for the mean and bit 1 for the population std, and that argument is
    then ignored. A given statistic is one number, or a row with one for each index of the axes
    that are not reduced, in C order, or such a row for each sample. A computed std of 0 gives
    `shift`, and a given one means no division.

    >>> import numpy as np
    >>> from rpp3d import Descriptor, rpp
    >>> x, desc = np.float32([[1, 3], [10, 30]]), Descriptor((2, 2), "float32")
    >>> rpp.normalize(x, desc, x, desc, 1, [2, 10], [1, 10], 0, 1, 0, (0, 2)).tolist()
    [[-1.0, 1.0], [0.0, 2.0]]
    """
    x = source(src, src_desc, by_layout=False)
    y = companion(dst, dst_desc, x)
    axes = len(x.columns)
    if not 0 <= (mask := integer(axis_mask, "axis_mask")) < 1 << axes:
        message = f"axis_mask is {mask}; with {axes} non-batch axes it is 0 to {(1 << axes) - 1}"
        raise coded(status.AXIS, BoundsError(message))
    if not 0 <= (wanted := integer(compute, "compute")) <= 3:
        raise ArgumentError(f"compute is {wanted}; expected 0, 1 (mean), 2 (std) or 3 (both)")
    scale, shift = number(scale, "scale"), number(shift, "shift")
    start, size = tensor_roi(roi, x)
    reduced = tuple(column for axis, column in enumerate(x.columns) if mask >> axis & 1)
    means = None if wanted & 1 else _given(mean, "mean", x.samples, size, reduced)
    stds = None if wanted & 2 else _given(std, "std", x.samples, size, reduced)
    region = y.region(size)
    box = x.before_writing(y).box(start, size)
    run_aligned(
        box, region, lambda a, b: normalize_groups(a, b, reduced, means, stds, scale, shift)
    )
    return dst


def _given(value: Any, argument: str, samples: int, size: Ints, reduced: Columns) -> Reals:
    """A given statistic as one row, or as a row for each sample."""
    values, groups = reals(value, argument), int(group_counts(size, reduced).max())
    if values.size in (1, groups) or not size.all(axis=1).any():
        return values.reshape(1, values.size)
    if values.size != samples * groups or (values.ndim > 1 and len(values) != samples):
        raise ArgumentError(
            f"{argument} has shape {values.shape}; expected one number, or {groups} with one for "
            f"each index of the axes that are not reduced, or ({samples}, {groups}) with such a "
            "row for each sample"
        )
    return values.reshape(samples, groups)
