"""Plans the warp that gives the class with the highest logit, and chooses the classes' dtype."""

from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.kernels.warp.warp import Warp

# The last whole number before the first that a dtype lacks.
_HIGHEST = {"bool": 1, "bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


@cached_on_spec
def argmax_warp(
    dst: Spec, src: Spec, interpolation: str, scaled: bool = False, rounded: bool = False
) -> Warp:
    """A warp from logits to classes that repeats the edge. The options are those of `Warp`."""
    return Warp(src, dst, interpolation, "edge", 0, scaled=scaled, argmax=True, rounded=rounded)


def class_dtype(classes: int, chosen: DType | None = None) -> DType:
    """The dtype that numbers so many classes: the chosen one, or else the smallest that can."""
    if chosen is None:
        return as_dtype("uint8" if classes <= 2**8 else "int16" if classes <= 2**15 else "int32")
    bits = 8 * chosen.size - chosen.name.startswith("int")
    if classes - 1 > _HIGHEST.get(chosen.name, 2**bits - 1):
        raise ArgumentTypeError(
            f"{chosen} cannot number {classes} classes; use {class_dtype(classes)}"
        )
    return chosen


def count_classes(logits: Spec) -> int:
    """The most channels that a sample has. Each must have one, since an argmax picks among them."""
    if not logits.shape[:, 0].all():
        raise ArgumentError("argmax picks one of the channels, and a sample has none")
    return int(logits.shape[:, 0].max())
