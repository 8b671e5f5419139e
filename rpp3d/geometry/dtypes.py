"""The element types, under one description for all frameworks."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from rpp3d.errors import ArgumentTypeError

_SIZES = {
    "bool": 1,
    **{f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}


class TorchDType(Protocol):
    """A dtype of PyTorch, such as torch.float16."""

    @property
    def is_floating_point(self) -> bool: ...


DTypeLike: TypeAlias = npt.DTypeLike | TorchDType


class DType(NamedTuple):
    name: str
    size: int
    swapped: bool = False  # stored in the other byte order than the host's

    def __str__(self) -> str:
        return f"big-endian {self.name}" if self.swapped else self.name

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    def numpy(self) -> np.dtype[Any]:
        """NumPy knows bfloat16 only once the user has imported ml_dtypes."""
        try:
            native = np.dtype(self.name)
        except TypeError:
            raise ArgumentTypeError(
                "NumPy has no bfloat16 of its own: install ml_dtypes and import it first"
            ) from None
        return native.newbyteorder() if self.swapped else native


def as_dtype(value: Any, argument: str = "dtype") -> DType:
    """Reads a NumPy or PyTorch dtype, or the name of one."""
    if isinstance(value, DType):
        return value
    name, swapped = str(value).removeprefix("torch."), False
    if name not in _SIZES and value is not None:
        try:
            dtype = np.dtype(value)
            name, swapped = dtype.name, not dtype.isnative
        except (TypeError, ValueError, SyntaxError):  # NumPy parses a name with a comma
            pass
    if name not in _SIZES:
        raise ArgumentTypeError(
            f"{argument} is {name}, which is not supported; convert to one of {', '.join(_SIZES)}"
        )
    return DType(name, _SIZES[name], swapped)


UINT8 = as_dtype("uint8")
