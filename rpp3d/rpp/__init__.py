"""RPP's volume and N-D calls, under RPP's names. Each writes into `dst` and returns it.

>>> x, y = np.float32([[-1, 0, 99]]), np.zeros((1, 3), np.float32)
>>> desc = rpp3d.Descriptor((1, 3), "float32")
>>> rpp3d.rpp.slice(x, desc, y, desc, [1], [2], 0, False, roi=(0, 3)).tolist()
[[0.0, 99.0, 0.0]]

The calls share the arguments below.

`src`, `src1`, `src2` and `dst` are buffers: C-contiguous NumPy, PyTorch or CuPy arrays of any
shape, of one framework and on one device. A buffer has its descriptor's dtype, or is uint8 bytes.
`dst` may overlap a source.

`src_desc`, `desc1`, `desc2` and `dst_desc` are the `Descriptor` of each buffer. The first dim is
the batch. The calls that have a `roi_type` need five dims and a layout. The others number the
non-batch axes from 0, in the descriptor's order.

`roi`, `roi1` and `roi2` give the region of each sample that is read. The result lands at the origin
of that sample in `dst`, and nothing else is written.

- With a `roi_type`, a region is six integers. "XYZWHD" means x, y, z, width, height and depth.
  "LTFRBB" means left, top, front, right, bottom and back, of which the last three are inclusive.
- Without one, a region is the begin on each non-batch axis, and then the length on each.

Regions and other parameters are values on the host. They have a row or a number for each sample,
and the rows may be flat, as in C. A single row, or a single number, serves all samples.

`broadcast` is True or False, for the calls on two tensors. If it is True, the two regions of each
sample broadcast as NumPy's arrays do: non-batch axes are matched from the last, and on each the
two lengths are equal or one is 1. A source with one sample serves all samples of the other, and
`dst` has as many dims as the source with more. If it is False, the sources must have as many dims
and samples, and their regions the same lengths.

A call that fails raises an `rpp3d.Error`, whose `.status` holds RPP's status code.
"""

from rpp3d.rpp.arithmetic import (
    add_scalar,
    fused_multiply_add_scalar,
    gaussian_noise_voxel,
    log,
    log1p,
    multiply_scalar,
    subtract_scalar,
)
from rpp3d.rpp.binary import (
    tensor_add_tensor,
    tensor_and_tensor,
    tensor_divide_tensor,
    tensor_multiply_tensor,
    tensor_or_tensor,
    tensor_subtract_tensor,
    tensor_xor_tensor,
)
from rpp3d.rpp.moves import concat, flip_voxel, slice, transpose
from rpp3d.rpp.statistics import normalize

__all__ = [
    "add_scalar",
    "concat",
    "flip_voxel",
    "fused_multiply_add_scalar",
    "gaussian_noise_voxel",
    "log",
    "log1p",
    "multiply_scalar",
    "normalize",
    "slice",
    "subtract_scalar",
    "tensor_add_tensor",
    "tensor_and_tensor",
    "tensor_divide_tensor",
    "tensor_multiply_tensor",
    "tensor_or_tensor",
    "tensor_subtract_tensor",
    "tensor_xor_tensor",
    "transpose",
]
