"""Brings a sample to the host, from any framework and device."""

import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import allocate, dense_blueprint
from rpp3d.arrays.spec import rows_of
from rpp3d.backends import registry
from rpp3d.backends.launch import is_gpu
from rpp3d.kernels.copy.gather import gather


def host_sample(batch: Batch, sample: int) -> NDArray[Any]:
    """One sample as C, D, H, W. On the CPU this is a view, unless it is bfloat16.

    A view is only good while the batch lives.
    """
    spec, index = batch.spec, np.array([sample])
    shape, strides = rows_of(spec.shape, index), rows_of(spec.strides, index)
    if not shape.all():
        return np.zeros((0, 0, 0, 0))
    dtype = np.dtype(np.uint16) if spec.dtype.name == "bfloat16" else spec.dtype.numpy()
    if is_gpu(spec.allocator):
        source = batch.take(index).narrow(None, shape)
        dense = allocate(dense_blueprint(source.spec, shape, spec.dtype, "NCDHW"))
        gather(source, dense)
        address, size = dense.base + int(dense.starts()[0]), int(shape.prod()) * dtype.itemsize
        data = registry.backend(spec.allocator.device).download(
            address, size, spec.allocator.stream()
        )
        array = np.frombuffer(data, dtype).reshape(shape[0])
    else:
        interface = {
            "version": 3,
            "data": (batch.base + int(batch.starts()[sample]), True),
            "shape": tuple(shape[0].tolist()),
            "strides": tuple(strides[0].tolist()),
            "typestr": dtype.str,
        }
        array = np.asarray(types.SimpleNamespace(__array_interface__=interface))
    if spec.dtype.name == "bfloat16":
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
    return array
