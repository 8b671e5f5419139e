"""Uniform numbers that depend only on a sample's key, the step and how many it has taken."""

import math

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.parameters import Floats
from rpp3d.memory import check_memory
from rpp3d.seeds import Keys, mix

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPARE_BITS, _UNIT = np.array(11, np.uint64), np.array(2.0**-53)
_SPACING = 1 << 24
_CACHED_NUMBERS = 1 << 14  # so many are made at a time, which then stay in the processor's cache


def counters(steps: NDArray[np.int64], begin: int, end: int) -> Keys:
    """Gives what is added to a key for each step's numbers from `begin` to `end`."""
    return ((steps[:, None] << 32) + np.arange(begin, end)).astype(np.uint64) * _GOLDEN


def uniforms(keys: Keys, counts: Keys) -> Floats:
    """Gives (steps, N, numbers) uniform numbers, from 0 up to but not including 1."""
    numbers = np.empty((len(counts), len(keys), counts.shape[1]))
    rows = _CACHED_NUMBERS // (counts.size or 1) or 1
    for first in range(0, len(keys), rows):
        bits = mix(keys[first : first + rows, None] + counts[:, None])
        bits >>= _SPARE_BITS
        part = numbers[:, first : first + rows]
        part[...] = bits.view(np.int64)
        part *= _UNIT
    return numbers


class StepRng:
    """Hands out one step's numbers. The first few were made for all steps at once."""

    __slots__ = ("_first", "_keys", "_step", "_taken", "count")

    def __init__(self, keys: Keys, step: int, first: Floats, taken: int = 0) -> None:
        self._keys, self._step, self._first, self._taken = keys, step, first, taken
        self.count = len(keys)

    @property
    def is_used(self) -> bool:
        return self._taken > 0

    def uniform(self, *shape: int) -> Floats:
        """Draws the next (N, *shape) numbers."""
        begin = self._taken
        end = self._taken = begin + math.prod(shape)
        if end <= self._first.shape[1]:
            numbers = self._first[:, begin:end]
        else:
            self._check_room(shape)
            numbers = uniforms(self._keys, counters(np.array([self._step]), begin, end))[0]
        return numbers if len(shape) == 1 else numbers.reshape(self.count, *shape)

    def constant(self, value: float, *shape: int) -> Floats:
        """Repeats a value that is not random, as (N, *shape)."""
        self._check_room(shape)
        return np.full((self.count, *shape), value)

    def _check_room(self, shape: tuple[int, ...]) -> None:
        check_memory(24 * max(self.count, 1) * math.prod(shape), "its random numbers")

    def integers(self, limit: NDArray[np.int64] | int, *shape: int) -> NDArray[np.int64]:
        """Draws (N, *shape) integers from 0 up to but not including `limit`."""
        return (self.uniform(*shape) * limit).astype(np.int64)


class SpacedRng(StepRng):
    """Gives each call numbers of its own, however many the calls before it took.

    That is for values by section, of which a sample draws as many as its largest batch mate needs.
    """

    def __init__(self, rng: StepRng) -> None:
        self._rng, self.count = rng, rng.count

    def uniform(self, *shape: int) -> Floats:
        self._rng._taken += -self._rng._taken % _SPACING
        return self._rng.uniform(*shape)


def example_rng(count: int) -> StepRng:
    """Gives numbers for a draw that is made only to see the forms of its values."""
    return StepRng(np.zeros(count, np.uint64), 0, np.zeros((count, 0)))


class ConstantRng(StepRng):
    """Gives one number again and again. A step that draws the same for any two is not random."""

    def __init__(self, number: float) -> None:
        super().__init__(np.zeros(1, np.uint64), 0, np.zeros((1, 0)))
        self._number = number

    def uniform(self, *shape: int) -> Floats:
        return self.constant(self._number, *shape)
