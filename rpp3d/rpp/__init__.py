"""RPP's volume and N-D calls, under RPP's names. Each writes into `dst` and returns it.

An error carries RPP's status code as `.status`.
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
