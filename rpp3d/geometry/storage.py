"""Whether a PyTorch tensor has memory for all of its elements, which its address does not show."""

import functools
import inspect
from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError

# What to pass in place of a tensor of these classes.
_INSTEAD = {
    "AsyncCollectiveTensor": "pass {0}.wait()",
    "DTensor": "pass {0}.to_local() or {0}.full_tensor()",
    "MaskedTensor": "pass {0}.to_tensor(value)",
    "UninitializedBuffer": "run its module once, which fills it",
}


def tensor_memory(tensor: Any, argument: str) -> tuple[int, Any, tuple[int, ...], Any]:
    """The address, shape, strides and dtype of a tensor whose storage holds every element.

    A view of a tensor without memory has its offset as its address, which is not 0.
    """
    try:
        storage = tensor.untyped_storage()
        begin, shape, strides = storage.data_ptr(), tensor.shape, tensor.stride()
        address, dtype = tensor.data_ptr(), tensor.dtype
        reach, size = _reach(shape, strides, dtype), storage.nbytes()
    except (RuntimeError, TypeError, ValueError):
        raise no_memory(tensor, argument) from None
    if reach and (not begin or address + reach > begin + size):
        if not begin and (size or inspect.ismethod(tensor.__torch_dispatch__)):  # a wrapper
            raise no_memory(tensor, argument)
        raise ArgumentError(
            f"{argument} needs {address + reach - begin} bytes and its storage has {size}, so it "
            "was freed or shrunk, as FSDP does to parameters; pass a tensor that has its values"
        )
    return address, shape, strides, dtype


@functools.lru_cache(maxsize=1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> int:
    """The bytes from the first element to the end of the last. No stride is negative."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return (last + 1) * dtype.itemsize if all(shape) else 0


def no_memory(tensor: Any, argument: str) -> ArgumentTypeError:
    kind, layout = type(tensor).__name__, str(tensor.layout).removeprefix("torch.").strip("_")
    fix = _INSTEAD.get(kind, "call rpp3d outside torch.func, torch.export and FakeTensorMode")
    if tensor.is_nested:
        kind, fix = "nested tensor", "pass the list {0}.unbind()"
    elif layout != "strided":
        kind, fix = f"{layout} tensor", "pass {0}.to_dense()"
    return ArgumentTypeError(
        f"{argument} is not a plain strided tensor: it is a {kind} with no memory that kernels "
        f"can read; {fix.format(argument)}"
    )
