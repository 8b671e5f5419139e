"""The batch loop: packs a table of jobs and launches a kernel over it."""

import functools
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.dlpack import DLPackPlace
from rpp3d.arrays.ghost import GhostPlace
from rpp3d.arrays.places import Place
from rpp3d.arrays.spec import Spec
from rpp3d.backends import checking, registry, tuning
from rpp3d.backends.kernel import MAX_THREADS, Kernel
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import UINT8
from rpp3d.geometry.parameters import Ints

Table = NDArray[np.void]

# HIP counts a grid's threads in 32 bits.
MAX_GRID = (2**32 - 1) // MAX_THREADS
MAX_BLOCKS = 2**32 - 2
# A CPU block takes some tens of microseconds, about as long as waking a thread.
CPU_BLOCK_BYTES = 128 << 10
_CPU_BLOCKS_PER_THREAD = 4

_BUFFERS = 6
_ADDRESSES = struct.Struct(f"={_BUFFERS}QQQ")  # how `Launch` in launch.h begins
_FIRST_ADDRESSES = [struct.Struct(f"={n}Q{_ADDRESSES.size - 8 * n}x") for n in range(_BUFFERS + 1)]


def is_gpu(place: Place) -> bool:
    return not place.device.kind.endswith("cpu")


def reciprocal(divisor: Ints | int) -> NDArray[np.uint64]:
    """What `divide` in integers.h multiplies by."""
    quotient: NDArray[np.uint64] = np.uint64(2**64 - 1) // np.maximum(divisor, 1).astype(np.uint64)
    return quotient


def as_bytes(table: Table) -> Table:
    """The rows as opaque bytes, which NumPy copies at once and not field by field."""
    return table.view(_opaque(table.itemsize))


@functools.cache
def _opaque(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))


def block_threads(spec: Spec, family: str, work: int) -> int:
    """Whole wavefronts, and no more of them than a job with work for `work` threads can fill.

    Within that, the size is the one that `rpp3d tune` stored, or else the largest.
    """
    place, wavefront, threads = spec.place, 64, MAX_THREADS
    if is_gpu(place) and not isinstance(place, GhostPlace):
        wavefront = registry.backend(place.device).wavefront
        threads = max(tuning.tuned_threads(spec, family) or threads, wavefront)
    while threads > wavefront and threads >= 2 * work:
        threads //= 2
    return threads


class Launch:
    """A kernel and its jobs, ready to run on any buffers that fit them.

    `blocks` holds the number of blocks in each job, or one number for all. With `one_by_one`,
    each job gets a launch of its own.
    """

    def __init__(
        self,
        place: Place,
        kernel: Kernel,
        shared: dict[str, Any],
        jobs: Table,
        blocks: Ints,
        threads: int = MAX_THREADS,
        one_by_one: bool = False,
    ) -> None:
        self.place, self.jobs, self._one_by_one = place, jobs, one_by_one
        self._gpu = is_gpu(place)
        self._waits = self._gpu and isinstance(place, DLPackPlace)  # whose library has no stream
        self._threads = threads
        together = 1 if one_by_one else len(jobs)
        self.kernel = kernel._replace(
            inline=self._gpu and together <= kernel.capacity, checked=checking.is_on()
        )

        self._blocks = np.broadcast_to(blocks, len(jobs))
        self._total = int(self._blocks.sum())
        if self._total > MAX_BLOCKS:
            raise ArgumentError(f"the call needs {self._total} blocks; the limit is {MAX_BLOCKS}")
        jobs["first_block"] = 0 if one_by_one else np.cumsum(self._blocks) - self._blocks

        arguments = np.zeros((), self.kernel.arguments)
        arguments["launch"]["jobs"] = together
        if not one_by_one and (blocks == blocks[0]).all():
            arguments["launch"]["blocks_per_job"] = blocks[0]
            arguments["launch"]["by_blocks"] = reciprocal(blocks[0])
        for name, value in shared.items():
            arguments["shared"][name] = value
        self._size = arguments.nbytes
        header = self._size - arguments["jobs"].nbytes
        self._header = arguments.tobytes()[_ADDRESSES.size : header]
        self._table = jobs.tobytes()
        self._function: Any = None
        # Most launches are a single call of the runtime, which is worth a short way.
        self._is_plain = self.kernel.inline and 0 < self._total <= MAX_GRID
        self._is_plain &= not (one_by_one or self._waits or self.kernel.checked)

    def table(self, count: int = -1) -> Table:
        """A copy of the jobs, for a caller that has values of its own to put in.

        If all jobs have as many blocks, the first `count` may be launched without the others.
        """
        return np.frombuffer(bytearray(self._table), self.jobs.dtype, count)

    def load(self) -> None:
        """Compiles the kernel now, where the first call would."""
        if isinstance(self.place, GhostPlace):
            self.place.launches.append(self)
        else:
            self._backend = registry.backend(self.place.device)
            self._function = registry.function(self.place.device, self.kernel)

    def __call__(self, *buffers: Batch, jobs: Table | None = None, trailer: bytes = b"") -> None:
        """A `trailer` follows the jobs in the arguments, which must have room for it."""
        if self._function is None:
            self.load()
            if self._function is None:
                return
        addresses = [buffer.base for buffer in buffers]
        if self._is_plain:
            table = self._table if jobs is None else jobs.tobytes()
            blocks = self._total * len(table) // len(self._table)
            head = _FIRST_ADDRESSES[len(buffers)].pack(*addresses) + self._header
            arguments = (head + table + trailer).ljust(self._size, b"\0")
            if blocks:
                self._backend.launch(
                    self._function, blocks, self._threads, arguments, self.place.stream()
                )
            return
        addresses += [0] * (_BUFFERS - len(buffers))
        table = self._table if jobs is None else jobs.tobytes()
        guard = checking.Guard(buffers) if self.kernel.checked else None
        if not self._one_by_one:
            blocks = self._total * len(table) // len(self._table)
            self._launch(addresses, table + trailer, blocks, guard)
            return
        size = self.jobs.itemsize
        for index, blocks in enumerate(self._blocks.tolist()):
            self._launch(addresses, table[index * size : (index + 1) * size], blocks, guard)

    def _launch(
        self, addresses: list[int], table: bytes, blocks: int, guard: checking.Guard | None
    ) -> None:
        stream, body, address = self.place.stream(), self._header, 0
        if self.kernel.inline:
            body, table = body + table, b""
        before = guard.table() if guard else b""
        if before or table:
            # Frameworks reuse freed memory in stream order, so this may go once it is queued.
            _keep, address = self.place.empty((len(before) + len(table),), UINT8)
            self._backend.upload(before + table, address, stream)
            address += len(before)
        threads = self._threads if self._gpu else blocks // _CPU_BLOCKS_PER_THREAD
        for first in range(0, blocks, MAX_GRID):
            arguments = (_ADDRESSES.pack(*addresses, address, first) + body).ljust(
                self._size, b"\0"
            )
            grid = min(blocks - first, MAX_GRID)
            self._backend.launch(self._function, grid, threads, arguments, stream)
        if self._waits:
            self._backend.wait(stream)
        if guard:
            size = checking.REPORT_BYTES
            guard.check(self.kernel, self._backend.download(address - size, size, stream))
