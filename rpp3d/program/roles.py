"""What each kind of volume wants of a resample, and which dtype it is held in."""

from collections.abc import Mapping

from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.kernels.elements import arithmetic_type


class Role:
    """The role "map", which the others differ from: it is interpolated, and keeps its dtype."""

    name = "map"

    def interpolation(self, of_steps: str) -> str:
        """The interpolation that a volume gets, where the steps ask this one for images."""
        return "linear"

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        """The dtype that a volume is held in after a resample, if more steps may follow."""
        return dtype

    def final_dtype(self, given: DType, chosen: DType | None, is_computed: bool) -> DType:
        """The dtype in which a volume leaves the pipeline. `chosen` is the pipeline's `dtype`."""
        return given


class _Image(Role):
    name = "image"

    def interpolation(self, of_steps: str) -> str:
        return of_steps

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        return arithmetic_type(dtype)

    def final_dtype(self, given: DType, chosen: DType | None, is_computed: bool) -> DType:
        return chosen or (arithmetic_type(given) if is_computed and not given.is_float else given)


class _Label(Role):
    name = "label"

    def interpolation(self, of_steps: str) -> str:
        return "label"

    def resampled_dtype(self, dtype: DType, fill: float) -> DType:
        """An unsigned label gets a signed dtype, if it must hold a negative value for now."""
        if not fill < 0 or not dtype.name.startswith(("u", "bool")):
            return dtype
        size = max(2 * dtype.size, 2 if fill >= -(2**15) else 8)
        return as_dtype(f"int{8 * min(size, 8)}")


IMAGE, LABEL, MAP = _Image(), _Label(), Role()
ROLES = {role.name: role for role in (IMAGE, LABEL, MAP)}

Fill = float | Mapping[str, float]  # one for all roles, or by their names


def fill_for(fill: Fill, role: Role) -> float:
    return fill.get(role.name, 0) if isinstance(fill, Mapping) else fill
