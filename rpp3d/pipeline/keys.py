"""The 64-bit key of each sample, from which all its random numbers follow."""

import ctypes
import hashlib
import itertools
import os
import sys
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import integer
from rpp3d.seeds import Keys, as_keys, mix

Stream = tuple[Any, ...]
# Every call asks for RANK, and os.environ takes four times as long to say that it is not set.
_getenv = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


class KeySource:
    def __init__(self, seed: int | None, calls: int = 0, sender_rank: int = 0) -> None:
        self._seed = seed
        self._sender_rank = sender_rank  # for a spawned worker, which has no process group to ask
        self._calls, self._next_call = itertools.count(calls), calls
        self._entropy: dict[int, bytes] = {}  # by process, so that a forked child takes its own

    def __reduce__(self) -> tuple[Any, ...]:
        return KeySource, (self._seed, self._next_call, _rank(0))

    def next_call(self, epoch: Any) -> tuple[Stream, int]:
        """Counts a call without ids, and gives what its keys follow from, and its number."""
        call = next(self._calls)
        self._next_call = call + 1
        worker = worker_seed()
        rank = _rank(0 if worker is None else self._sender_rank)
        return (self._own_seed(), _read_epoch(epoch), rank, worker), call

    def keys(self, count: int, ids: Any, epoch: Any) -> Keys:
        if ids is None:
            return call_keys(*self.next_call(epoch), 1, count)
        if epoch is None:
            raise ArgumentError(
                "ids need an epoch, or every epoch would repeat the first: pass epoch="
            )
        base = np.array(_digest(self._own_seed(), _read_epoch(epoch)), np.uint64)
        return mix(mix(_read_ids(ids, count)) + base)

    def _own_seed(self) -> int | bytes:
        if self._seed is not None:
            return self._seed
        pid = os.getpid()
        return self._entropy.get(pid) or self._entropy.setdefault(pid, os.urandom(16))


def call_keys(stream: Stream, first: int, calls: int, count: int) -> Keys:
    """The keys of `count` samples in each of some calls."""
    start, numbers = f"({stream!r}, ".encode(), range(first, first + calls)
    # Each base is `_digest(stream, call)`.
    digests = [hashlib.blake2b(b"%b%d)" % (start, n), digest_size=8).digest() for n in numbers]
    bases = np.frombuffer(b"".join(digests), "<u8")
    return mix(np.add.outer(bases, np.arange(count, dtype=np.uint64)).ravel())


def _read_epoch(epoch: Any) -> int | None:
    return None if epoch is None else integer(epoch, "epoch", 0)


def _read_ids(ids: Any, count: int) -> Keys:
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "UO":
        ids = ids.tolist()
    if isinstance(ids, str):
        ids = [ids]
    numbers = ids
    if isinstance(ids, list | tuple):
        numbers = [_digest(str(one)) if isinstance(one, str) else one for one in ids]
    try:
        keys = np.array(as_keys(numbers, "ids"), ndmin=1)
    except ArgumentTypeError:
        raise ArgumentTypeError(
            f"ids is {ids!r}; expected an integer or a string for each sample, on the host"
        ) from None
    if keys.shape != (count,):
        raise ArgumentError(f"ids has shape {keys.shape}; expected one for each of {count} samples")
    return keys


def _rank(otherwise: int) -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = _getenv(b"RANK")  # which a spawned worker inherits from torchrun
    return int(rank) if rank and rank.isdigit() else otherwise


def worker_seed() -> int | None:
    loader = sys.modules.get("torch.utils.data")
    worker = loader and loader.get_worker_info()
    return int(worker.seed) if worker else None
