"""The roles of a batch's keys: what each wants of a resample, and which dtype it is held in."""

from collections.abc import Mapping

from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.kernels.elements import arithmetic_type

MINIMUM = "minimum"  # as a fill: the lowest value of each channel of each sample
Fill = float | str | Mapping[str, float | str]  # one for all roles, or by their names


class Role:
    """The role "map", which the others differ from: it is interpolated, and keeps its dtype."""

    name = "map"
    width = 0  # of the coordinates that each row begins with, if it is no volume
    channels: int | None = None  # that a volume must have

    def interpolation(self, of_images: str, of_labels: str) -> str:
        """The interpolation that a volume gets, where images and labels get these."""
        return "linear"

    def fill(self, given: Fill) -> float | str:
        """What a volume gets outside, where a step has this `fill`."""
        return given.get(self.name, 0) if isinstance(given, Mapping) else given

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        """The dtype that a volume is held in after a resample, if more steps may follow."""
        return dtype

    def final_dtype(self, given: DType, chosen: DType | None, is_computed: bool) -> DType:
        """The dtype in which a volume leaves the pipeline. `chosen` is the pipeline's `dtype`."""
        return given


class _Image(Role):
    name = "image"

    def interpolation(self, of_images: str, of_labels: str) -> str:
        return of_images

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        return arithmetic_type(dtype)

    def final_dtype(self, given: DType, chosen: DType | None, is_computed: bool) -> DType:
        return chosen or (arithmetic_type(given) if is_computed and not given.is_float else given)


class _Label(Role):
    name = "label"

    def interpolation(self, of_images: str, of_labels: str) -> str:
        return of_labels

    def fill(self, given: Fill) -> float | str:
        return 0 if given == MINIMUM else super().fill(given)

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        """An unsigned label gets a signed dtype, if it must hold a negative value for now."""
        if not fill < 0 or not dtype.name.startswith(("u", "bool")):
            return dtype
        size = max(2 * dtype.size, 2 if fill >= -(2**15) else 8)
        return as_dtype(f"int{8 * min(size, 8)}")


class _Vectors(Role):
    """Has the channels d, h, w, which turn with the content."""

    name, channels = "vectors", 3

    def fill(self, given: Fill) -> float | str:
        return 0

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        return arithmetic_type(dtype)

    def final_dtype(self, given: DType, chosen: DType | None, is_computed: bool) -> DType:
        return given if given.is_float else arithmetic_type(given)


class _Coordinates(Role):
    """Rows that begin with `width` coordinates. They are moved, where volumes are resampled."""

    def __init__(self, name: str, width: int) -> None:
        self.name, self.width = name, width


IMAGE, LABEL, MAP, VECTORS = _Image(), _Label(), Role(), _Vectors()
POINTS, BOXES = _Coordinates("points", 3), _Coordinates("boxes", 6)
ROLES = {role.name: role for role in (IMAGE, LABEL, MAP, VECTORS, POINTS, BOXES)}
