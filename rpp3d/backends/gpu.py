"""What the two GPU back ends have in common."""

import abc
import ctypes
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from rpp3d.backends.kernel import MAX_ARGUMENT_BYTES
from rpp3d.errors import BackendError

_SLAB_BYTES = 4 << 20
_MAX_PINNED_BYTES = 256 << 20


class ArgumentBuffer(threading.local):
    """The `extra` list through which both runtimes take arguments as bytes; one for each thread."""

    def __init__(self, end_marker: int) -> None:
        self.data = ctypes.create_string_buffer(MAX_ARGUMENT_BYTES)
        self.size = ctypes.c_size_t()
        self.extra = (ctypes.c_void_p * 5)(
            1, ctypes.addressof(self.data), 2, ctypes.addressof(self.size), end_marker
        )
        self.address = ctypes.addressof(self.extra)

    def hold(self, arguments: bytes) -> int:
        self.data.raw = arguments
        self.size.value = len(arguments)
        return self.address


@dataclass
class _Slab:
    """Pinned memory that is filled from the front, and reused once every copy from it has run."""

    address: int
    size: int
    used: int = 0
    events: dict[tuple[int, int], Any] = field(default_factory=dict)


class Gpu(abc.ABC):
    """A GPU back end. It uploads through pinned memory, so the host need not wait for a stream."""

    def __init__(self) -> None:
        self._slabs: deque[_Slab] = deque()  # the oldest first
        self._spare_events: list[Any] = []
        self._lock = threading.Lock()

    def upload(self, data: bytes, address: int, stream: int) -> None:
        with self._lock, self.current():
            if stream and self.is_capturing(stream):
                raise BackendError(
                    "this call's parameters do not fit in a kernel's arguments, so it cannot be "
                    "captured in a graph; capture smaller batches, without RPP3D_CHECK_BOUNDS"
                )
            slab = self._slab_with_room(len(data))
            source = slab.address + slab.used
            slab.used += -(-len(data) // 64) * 64
            ctypes.memmove(source, data, len(data))
            # The handle of the per-thread default stream names another stream in each thread.
            key = (stream, threading.get_ident())
            if key not in slab.events:
                slab.events[key] = self._spare_events.pop() if self._spare_events else self.event()
            self.copy(address, source, len(data), stream)
            self.record(slab.events[key], stream)

    def download(self, address: int, size: int, stream: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        with self.current():
            self.fetch(ctypes.addressof(data), address, size, stream)
        return data.raw

    def wait(self, stream: int) -> None:
        with self.current():
            with self._lock:
                event = self._spare_events.pop() if self._spare_events else self.event()
            self.record(event, stream)
            self.has_passed(event, wait=True)
            with self._lock:
                self._spare_events.append(event)

    def _slab_with_room(self, size: int) -> _Slab:
        slabs = self._slabs
        if slabs and slabs[-1].used + size <= slabs[-1].size:
            return slabs[-1]
        while slabs:
            oldest = slabs[0]
            full = sum(slab.size for slab in slabs) + size > _MAX_PINNED_BYTES
            if not all(self.has_passed(event, wait=full) for event in oldest.events.values()):
                break
            slabs.popleft()
            self._spare_events += oldest.events.values()
            if size <= oldest.size:
                slabs.append(_Slab(oldest.address, oldest.size))
                return slabs[-1]
            self.unpin(oldest.address)
        size = max(size, _SLAB_BYTES)
        slabs.append(_Slab(self.pin(size), size))
        return slabs[-1]

    @abc.abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Makes this device the thread's current one, for the calls below."""

    @abc.abstractmethod
    def is_capturing(self, stream: int) -> bool: ...

    @abc.abstractmethod
    def pin(self, size: int) -> int: ...

    @abc.abstractmethod
    def unpin(self, address: int) -> None: ...

    @abc.abstractmethod
    def copy(self, device: int, host: int, size: int, stream: int) -> None: ...

    @abc.abstractmethod
    def fetch(self, host: int, device: int, size: int, stream: int) -> None:
        """Copies to the host, and waits until that is done."""

    @abc.abstractmethod
    def event(self) -> Any: ...

    @abc.abstractmethod
    def record(self, event: Any, stream: int) -> None: ...

    @abc.abstractmethod
    def has_passed(self, event: Any, wait: bool) -> bool: ...


def checked(function: Any, *arguments: Any) -> Any:
    """Calls a vendor's binding, which returns a status and then its values."""
    status, *values = function(*arguments)
    if status:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return values[0] if len(values) == 1 else values


@contextmanager
def _keeping_locale() -> Iterator[None]:
    """NVRTC can leave its thread in the C locale, where Python then opens text files as ASCII."""
    use = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("uselocale", ctypes.CDLL(None)))
    before = use(None)
    try:
        yield
    finally:
        use(before)


@_keeping_locale()
def compile_program(rtc: Any, prefix: str, getter: str, source: str, options: list[str]) -> bytes:
    """Compiles with hiprtc or NVRTC, whose interfaces differ only in their names."""

    def fetch(what: str) -> bytes:
        data = bytearray(checked(getattr(rtc, f"{prefix}Get{what}Size"), program))
        if data:
            checked(getattr(rtc, f"{prefix}Get{what}"), program, data)
        return bytes(data)

    create = getattr(rtc, f"{prefix}CreateProgram")
    program = checked(create, source.encode(), b"kernel.hip", 0, [], [])
    try:
        flags = [option.encode() for option in options]
        (status,) = getattr(rtc, f"{prefix}CompileProgram")(program, len(flags), flags)
        if status:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise BackendError(f"{status.name}\n{log}")
        return fetch(getter)
    finally:
        # hip-python wants the address of the handle spelled out.
        handle = program.createRef() if hasattr(program, "createRef") else program
        checked(getattr(rtc, f"{prefix}DestroyProgram"), handle)
