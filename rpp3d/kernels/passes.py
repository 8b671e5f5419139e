"""What a pipeline needs of a kernel that makes one pass over some planes. See chain.h."""

from typing import Any, NamedTuple, Protocol

from rpp3d.arrays.batch import Batch
from rpp3d.backends.tables import Table


class Epilogue(NamedTuple):
    """What a kernel does with its results before it stores them."""

    macros: dict[str, int | str]  # from chain_macros
    moments: int | None = None  # if it can measure: where in buffer 2 its blocks leave them


class Pass(Protocol):
    """Planned once, with its kernels loaded, for a src spec and a dst spec of one shape.

    A call gets the buffers src, dst and perhaps scratch, and a flat table of `Lane`s, `lanes` of
    them to a job. It takes each plane's place from its lane alone: offsets may lead into any of
    the buffers, and planes may be left out. The strides are those of the specs.
    """

    lanes: int
    blocks: int  # of each job; job j leaves its moments as blocks j * blocks and on

    def __call__(
        self, buffers: tuple[Batch, ...], lanes: Table, *own: Any, **more: Any
    ) -> None: ...
