"""What a chain needs of a kernel that makes one pass over some planes. See chain.h."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import Launch
from rpp3d.backends.tables import Table
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.stages import chain_macros


class Epilogue(NamedTuple):
    """What a kernel does with its results before it stores them."""

    macros: dict[str, int | str]  # from chain_macros
    moments: int | None = None  # if it can measure: where in buffer 2 its blocks leave them
    lane: tuple[tuple[str, int], ...] = ()  # what a Lane's fields hold unless a call says otherwise
    first_channel: int = 0  # the number that stages know the first channel by
    partial: bool = False  # whether planes are left out whose lanes have no stage on
    reads_coordinates: bool = False  # whether a stage does

    def fill_in(self, jobs: Table) -> Table:
        """Puts into new jobs what their lanes hold by default."""
        for name, value in self.lane:
            jobs["lane"][name] = value
        jobs["lane"]["channel"] += self.first_channel
        return jobs


def no_stages(src: Spec, dst: Spec) -> Epilogue:
    """The epilogue of a kernel that stores its results as they are."""
    return Epilogue(chain_macros((), ctype(arithmetic_type(src.dtype, dst.dtype))))


class PlaneKernel(Protocol):
    """A kernel that is planned for a source spec and a result spec.

    A call gets the buffers src, dst and perhaps scratch, values for the fields of the jobs, and
    the kernel's own parameters. The offsets in a Lane may lead into any of the buffers, and the
    strides are those of the specs.
    """

    planes: Planes
    blocks: Ints  # of each job; a launch's blocks leave their moments one after another
    launches: list[Launch]
    sweeps: tuple[str, ...]  # words for each time that it goes over the planes, if more than once

    @property
    def __call__(self) -> Callable[..., None]: ...
