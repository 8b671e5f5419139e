"""Which patches an epoch has, in which order, and which of them a rank gets."""

import hashlib
import sys
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints, host_array
from rpp3d.memory import check_memory
from rpp3d.pipeline.keys import KeySource

_SHUFFLE_IDS = 2**62  # far from any patch's, so that its place says nothing of its draw


class EpochOrder:
    """An epoch has `patches` for each of `cases`, or as many in all, shared out by `weights`.

    Patch k of case n has the id n · patches + k. Further patches of a case go on after those of
    all cases, so that an id still tells its case.
    """

    def __init__(self, cases: int, patches: int, shuffle: bool, weights: Any) -> None:
        self.cases, self.patches, self.shuffle = cases, patches, shuffle
        self.total = cases * patches
        # An epoch's ids, keys and order are made at once.
        check_memory(32 * self.total, f"patches_per_case={patches}")
        self._shares = None if weights is None else _read_weights(weights, cases)

    def case_numbers(self, ids: Ints) -> Ints:
        return ids // self.patches % self.cases

    def ids(self, seed: int, epoch: int) -> Ints:
        """This rank's patches. Further ones, with new ids, give all ranks as many."""
        (rank, ranks), total, keys = shard(), self.total, KeySource(seed).keys
        ids = numbers = np.arange(total)
        if self._shares is not None:
            offset = int(keys(1, _SHUFFLE_IDS - 1, epoch)[0] >> np.uint64(11)) / 2**53
            ends = np.floor(self._shares * total + offset).astype(np.int64).clip(max=total)
            cases = ends.searchsorted(numbers, "right")
            rounds, patch = np.divmod(numbers - np.append(0, ends)[cases], self.patches)
            ids = rounds * total + cases * self.patches + patch
        if self.shuffle:
            ids = ids[keys(total, numbers + _SHUFFLE_IDS, epoch).argsort()]
        extra, unused = np.arange(-total % ranks), (ids.max() // total + 1) * total
        further = ids[extra % total] + (1 + extra // total) * unused
        return np.concatenate([ids, further])[rank::ranks]

    def weights_digest(self) -> str | None:
        """A short text that stands for the weights in a loader's state."""
        if self._shares is None:
            return None
        return hashlib.blake2b(self._shares.round(9).tobytes(), digest_size=8).hexdigest()


def _read_weights(given: Any, count: int) -> Floats:
    """The share of each case together with those before it."""
    weights = host_array(given, "weights")
    if weights.shape != (count,) or weights.dtype.kind not in "biuf":
        raise ArgumentError(
            f"weights is {weights.dtype} of shape {weights.shape}; expected a number for each of "
            f"{count} cases"
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ArgumentError("weights must be finite and not negative, and one must be above 0")
    sums = np.cumsum(weights.astype(np.float64) / float(weights.max()))
    shares: Floats = sums / sums[-1]
    return shares


def shard() -> tuple[int, int]:
    """The rank, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank()), int(distributed.get_world_size())
    return 0, 1
