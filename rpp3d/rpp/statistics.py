"""RPP's normalize."""

from __future__ import annotations

from typing import Any

from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import ArrayLike, Ints, integer
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.reduce.groups import Columns, Reals, group_counts, normalize_groups
from rpp3d.rpp import status
from rpp3d.rpp.arguments import number, reals, tensor_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import companion, source


@with_status
def normalize(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    axis_mask: int,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    compute: int,
    scale: float,
    shift: float,
    roi: ArrayLike,
) -> ArrayT:
    """Computes (x − mean) · scale / std + shift, from any dtype to any other.

    The elements that share their indices on the axes that are not reduced form a group, which has
    its own mean and std. A computed std of 0 gives `shift`, and a given one means no division. NaN
    or infinity makes the computed statistics of its group NaN. Statistics are float64, are the
    same from run to run, stay on the device, and take 16 bytes for each group.

    Args:
        axis_mask: The axes to reduce. Bit i stands for non-batch axis i.
        mean, std: The statistics that are not computed; the others are ignored and may be None.
            Give one number for all groups; or G numbers, one for each group in C order, which the
            samples share; or (N, G), also flat as in C, for each sample's own. G is the number of
            groups in the sample with the most. A sample with fewer uses the first of its row.
        compute: The statistics to compute. Bit 0 asks for the mean, and bit 1 for the population
            std, which is taken about the given mean if there is one.
        scale, shift: One number each, for all samples.
        src, src_desc, dst, dst_desc, roi: See `help(rpp3d.rpp)`.

    >>> x, desc = np.float32([[1, 3], [10, 30]]), rpp3d.Descriptor((2, 2), "float32")
    >>> rpp3d.rpp.normalize(x, desc, x, desc, 0b1, None, None, 0b11, 1, 0, (0, 2)).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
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
