"""What a back end provides."""

from typing import Any, Protocol


class Compiler(Protocol):
    """Compiles for one architecture. It needs no device."""

    gpu: bool
    identity: str  # everything but the source that decides the binary

    def compile(self, source: str) -> bytes: ...


class Backend(Protocol):
    """One device."""

    compiler: Compiler
    name: str
    arch: str
    wavefront: int  # threads that run in step

    def load(self, binary: bytes, entry: str) -> Any:
        """A function that `launch` accepts."""

    def launch(
        self, function: Any, blocks: int, threads: int, arguments: bytes, stream: int
    ) -> None:
        """Queues the function on the stream. The CPU has no queue, and returns when done."""

    def upload(self, data: bytes, address: int, stream: int) -> None:
        """Queues a copy of the data to the device."""

    def wait(self, stream: int) -> None:
        """Returns when all that is queued on the stream has run."""

    def download(self, address: int, size: int, stream: int) -> bytes:
        """Waits for the stream, and reads from the device."""
