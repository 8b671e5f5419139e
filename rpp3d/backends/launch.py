"""The batch loop: packs a table of jobs and launches a kernel over it."""

import struct
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import Allocator
from rpp3d.arrays.batch import Batch
from rpp3d.arrays.dlpack import DLPackAllocator
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec
from rpp3d.backends import checking, registry, tuning
from rpp3d.backends.kernel import MAX_THREADS, Kernel
from rpp3d.backends.tables import (
    EXPANSION,
    Columns,
    ReusedTable,
    Table,
    find_series,
    reciprocal,
)
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import UINT8
from rpp3d.geometry.parameters import Ints

# HIP counts a grid's threads in 32 bits.
MAX_GRID = (2**32 - 1) // MAX_THREADS
MAX_BLOCKS = 2**32 - 2
# A CPU block takes some tens of microseconds, about as long as waking a thread.
CPU_BLOCK_BYTES = 128 << 10
_CPU_BLOCKS_PER_THREAD = 4

_BUFFERS = 6
_ADDRESSES = struct.Struct(f"={_BUFFERS}QQQ")  # how `Launch` in launch.h begins
_FIRST_ADDRESSES = [struct.Struct(f"={n}Q{_ADDRESSES.size - 8 * n}x") for n in range(_BUFFERS + 1)]


def is_gpu(allocator: Allocator) -> bool:
    return not allocator.device.kind.endswith("cpu")


def is_capturing(allocator: Allocator) -> bool:
    """Whether work on the current stream goes into a graph. The default stream's never does."""
    if not (stream := allocator.stream()):
        return False
    backend: Any = registry.backend(allocator.device)
    with backend.current():
        return bool(backend.is_capturing(stream))


def block_threads(spec: Spec, family: str, work: int) -> int:
    """The size of a block: whole wavefronts, and no more than work for `work` threads can fill.

    Within that, it is the size that `rpp3d tune` stored, or else the largest.
    """
    allocator, wavefront, threads = spec.allocator, 64, MAX_THREADS
    if is_gpu(allocator) and not isinstance(allocator, MetaAllocator):
        wavefront = registry.backend(allocator.device).wavefront
        threads = max(tuning.tuned_threads(spec, family) or threads, wavefront)
    while threads > wavefront and threads >= 2 * work:
        threads //= 2
    return threads


class Launch:
    """A kernel and its jobs, ready to run on any buffers that fit them.

    `blocks` holds the number of blocks in each job, or one number for all. With `one_by_one`,
    each job gets a launch of its own. On a GPU, each run of `interleaved` jobs advances together,
    if all jobs have as many blocks; they must then all be launched.
    """

    def __init__(
        self,
        allocator: Allocator,
        kernel: Kernel,
        shared: dict[str, Any],
        jobs: Table,
        blocks: Ints,
        threads: int = MAX_THREADS,
        one_by_one: bool = False,
        interleaved: int = 1,
    ) -> None:
        self.allocator, self.jobs, self._one_by_one = allocator, jobs, one_by_one
        self._gpu = is_gpu(allocator)
        # A library that is known only through DLPack gives no stream to order its work on.
        self._waits = self._gpu and isinstance(allocator, DLPackAllocator)
        self._threads = threads
        together = 1 if one_by_one else len(jobs)
        are_even = not one_by_one and (blocks == blocks[0]).all()
        if self._gpu and interleaved > 1 and are_even and blocks[0] > 1:
            kernel = kernel._replace(macros=(*kernel.macros, ("INTERLEAVED", interleaved)))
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
        if are_even:
            arguments["launch"]["blocks_per_job"] = blocks[0]
            arguments["launch"]["by_blocks"] = reciprocal(blocks[0])
        for name, value in shared.items():
            arguments["shared"][name] = value
        self._size = arguments.nbytes
        header = self._size - arguments["jobs"].nbytes
        self._header = arguments.tobytes()[_ADDRESSES.size : header]
        self._table = jobs.tobytes()
        self._function: Any = None
        self._reused: list[ReusedTable] = []
        # Most launches are a single call of the runtime, which is worth a short way.
        self._is_plain = self.kernel.inline and 0 < self._total <= MAX_GRID
        self._is_plain &= not (one_by_one or self._waits or self.kernel.checked)
        sends_all = self._gpu and not (self.kernel.inline or self.kernel.checked or one_by_one)
        self._series = find_series(jobs) if sends_all else None
        if self._series:
            size = np.array([-(-self._series.shared["total"] // MAX_THREADS)])
            self._expansion: Launch = Launch(
                allocator, EXPANSION, self._series.shared, EXPANSION.jobs(1), size
            )

    def table(self) -> Table:
        """A copy of the jobs, for a caller that has values of its own to put in.

        If all jobs have as many blocks, the first few may be launched without the others.
        """
        return np.frombuffer(bytearray(self._table), self.jobs.dtype)

    def load(self) -> None:
        """Compiles the kernel now, where the first call would."""
        if self._series:
            self._expansion.load()
        if isinstance(self.allocator, MetaAllocator):
            self.allocator.launches.append(self)
        else:
            self._backend = registry.backend(self.allocator.device)
            self._function = registry.function(self.allocator.device, self.kernel)

    def __call__(self, *buffers: Batch, jobs: Table | None = None, trailer: bytes = b"") -> None:
        """Launches the planned jobs, or `jobs`. The arguments must have room for a `trailer`."""
        if jobs is None and self._series:
            self.launch_with({}, *buffers)
            return
        if self._function is None:
            self.load()
            if self._function is None:
                return
        addresses = [buffer.base for buffer in buffers]
        table = self._table if jobs is None else jobs.tobytes()
        blocks = self._total * len(table) // len(self._table)
        if self._is_plain and blocks:
            head = _FIRST_ADDRESSES[len(buffers)].pack(*addresses) + self._header
            arguments = (head + table + trailer).ljust(self._size, b"\0")
            stream = self.allocator.stream()
            self._backend.launch(self._function, blocks, self._threads, arguments, stream)
            return
        guard = checking.Guard(buffers) if self.kernel.checked else None
        if not self._one_by_one:
            self._send(addresses, table + trailer, blocks, guard)
            return
        size = self.jobs.itemsize
        for index, blocks in enumerate(self._blocks.tolist()):
            self._send(addresses, table[index * size : (index + 1) * size], blocks, guard)

    def launch_with(self, columns: Columns, *buffers: Batch) -> None:
        """Launches all jobs, with these values in them."""
        if not self._series:
            try:  # a table is out of the list while a thread uses it
                table = self._reused.pop()
            except IndexError:
                table = ReusedTable(self._table, self.jobs.dtype)
            self(*buffers, jobs=table.filled(columns))
            self._reused.append(table)
            return
        if self._function is None:
            self.load()
            if self._function is None:
                return
        recipe, room = self._series.recipe(columns), -(-len(self._table) // 16) * 16
        _keep, address = self.allocator.empty((room + len(recipe) + 16,), UINT8)
        address, stream = address + -address % 16, self.allocator.stream()
        self._backend.upload(recipe, address + room, stream)
        expansion = self._expansion
        expansion._launch([address, address + room], 0, expansion._table, expansion._total, stream)
        self._launch([buffer.base for buffer in buffers], address, b"", self._total, stream)

    def _send(
        self, addresses: list[int], table: bytes, blocks: int, guard: checking.Guard | None
    ) -> None:
        stream, inline, address = self.allocator.stream(), b"", 0
        if self.kernel.inline:
            inline, table = table, b""
        before = guard.table() if guard else b""
        if before or table:
            # Frameworks reuse freed memory in stream order, so this may go once it is queued.
            _keep, address = self.allocator.empty((len(before) + len(table),), UINT8)
            self._backend.upload(before + table, address, stream)
            address += len(before)
        self._launch(addresses, address, inline, blocks, stream)
        if guard:
            size = checking.REPORT_BYTES
            guard.check(self.kernel, self._backend.download(address - size, size, stream))

    def _launch(
        self, addresses: list[int], table: int, inline: bytes, blocks: int, stream: int
    ) -> None:
        addresses = addresses + [0] * (_BUFFERS - len(addresses))
        threads = self._threads if self._gpu else blocks // _CPU_BLOCKS_PER_THREAD
        for first in range(0, blocks, MAX_GRID):
            arguments = _ADDRESSES.pack(*addresses, table, first) + self._header + inline
            grid = min(blocks - first, MAX_GRID)
            self._backend.launch(
                self._function, grid, threads, arguments.ljust(self._size, b"\0"), stream
            )
        if self._waits:
            self._backend.wait(stream)
