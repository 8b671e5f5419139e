"""The choices that hold for all the Programs of one pipeline."""

from typing import NamedTuple

from rpp3d.geometry.dtypes import DType
from rpp3d.program.roles import Role


class Carried(NamedTuple):
    """What earlier steps, which ran on their own, have left known of a volume."""

    key: str
    final: DType  # the dtype in which it would have left those steps
    negatives: tuple[int, ...]  # the values that a label got only to mark the outside


class ProgramOptions(NamedTuple):
    shares_passes: bool = True  # if not, each op on intensities is a group of its own
    dtype: DType | None = None  # of the resulting images
    dtypes: tuple[tuple[str, DType], ...] = ()  # of some resulting volumes, by their keys
    label_interpolation: str = "label"
    coordinates: tuple[tuple[str, Role], ...] = ()  # the keys that hold points or boxes
    goes_on: bool = False  # whether more steps follow, so that nothing gets its final dtype yet
    carried: tuple[Carried, ...] = ()
