"""The self-test's check of the kernel that combines two tensors."""

import numpy as np

import rpp3d
from rpp3d.cli.devices import Transfer
from rpp3d.cli.selftest.check import Check, Outcome, data


def _subtract(device: Transfer) -> Outcome:
    """Saturates bytes in ragged rows, with one source broadcast over three channels."""
    x, y = data((2, 11, 19, 37, 3), "uint8"), data((2, 11, 19, 37, 1), "uint8")
    out = device.put(np.zeros_like(x))
    desc, other = (rpp3d.Descriptor(array.shape, array.dtype) for array in (x, y))
    rois = ((0, 0, 0, 0, *array.shape[1:]) for array in (x, y))
    rpp3d.rpp.tensor_subtract_tensor(
        device.put(x), device.put(y), desc, other, out, desc, True, *rois
    )
    return out, np.maximum(x.astype(np.int16) - y, 0).astype(np.uint8)


BINARY_CHECK = Check("rpp.tensor_subtract_tensor", _subtract)
