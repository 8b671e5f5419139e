"""The public face of the patch loader: epochs, shards and state."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.data.cases import read_cases
from rpp3d.data.devices import open_device
from rpp3d.data.feed import Feed
from rpp3d.data.preparation import Preparation
from rpp3d.data.scans import Files
from rpp3d.data.store import Store
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.memory import check_memory
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.draw import check_version
from rpp3d.pipeline.keys import KeySource
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.transforms.fields import flag

_VERSION = 1
_SHUFFLE_IDS = 2**62  # far from any patch's, so that its place says nothing of its draw


class PatchLoader:
    """Yields dicts of augmented batches, reading of each case only the box that a draw needs.

    `cases` maps keys to paths, Volumes or (C, D, H, W) arrays on the host. Patch k of case n has
    the id n · `patches_per_case` + k, and is what `pipeline` gives for that id and the epoch.

    `device` is "cpu" for NumPy arrays, or "cuda" or "cuda:N" for PyTorch tensors. "auto" is
    PyTorch's current GPU if PyTorch has been imported and sees one, and otherwise "cpu". Up to
    `gpu_bytes` of whole cases stay on the GPU. Leading steps that cannot run on a box run once for
    each case. What they give, and decoded files, go into `cache_dir`, or without it into a
    temporary folder that goes with the loader.
    """

    def __init__(
        self,
        cases: Sequence[Mapping[str, Any]],
        pipeline: Pipeline,
        batch_size: int,
        *,
        device: Any = "auto",
        patches_per_case: int = 1,
        shuffle: bool = True,
        cache_dir: str | os.PathLike[str] | None = None,
        gpu_bytes: float = 0,
    ) -> None:
        self._size = integer(batch_size, "batch_size", 1)
        self._patches = integer(patches_per_case, "patches_per_case", 1)
        self._shuffle = flag(shuffle, "shuffle")
        is_size = isinstance(gpu_bytes, float) and gpu_bytes >= 0  # such as 20e9
        room = gpu_bytes if is_size else integer(gpu_bytes, "gpu_bytes", 0)
        pipeline, target = read_pipeline(pipeline), open_device(device)
        files = Files(Store(cache_dir))
        opened = read_cases(cases, pipeline, files)
        # An epoch's ids, keys and order are made at once.
        check_memory(32 * len(opened) * self._patches, f"patches_per_case={self._patches}")
        preparation = Preparation(pipeline, opened, files, target, room)
        self._feed, self._count = Feed(opened, preparation, target), len(opened)
        seed = pipeline.options["seed"]
        self._has_seed, self._seed = (
            seed is not None,
            secrets.randbits(63) if seed is None else seed,
        )
        self._epoch = self._batch = 0
        self._pass: object | None = None  # the pass that has begun at this epoch, if one has

    def __len__(self) -> int:
        """The batches that this rank gets in an epoch. The last may be short."""
        return -(-self._count * self._patches // (_shard()[1] * self._size))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. A loaded state keeps its place if this is its epoch."""
        epoch = integer(epoch, "epoch", 0)
        if epoch != self._epoch or self._pass:
            self._epoch, self._batch, self._pass = epoch, 0, None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each pass takes the epoch after the last one's, unless another has been chosen."""
        if self._pass:
            self.set_epoch(self._epoch + 1)
        self._pass = this = object()
        ids = self._ids()[self._batch * self._size :]
        keys = KeySource(self._seed).keys(len(ids), ids, self._epoch)
        return self._counted(
            self._feed.batches(ids // self._patches % self._count, keys, self._size), this
        )

    def _counted(self, batches: Any, this: object) -> Iterator[dict[str, Any]]:
        with contextlib.closing(batches):
            for batch in batches:
                self._batch += self._pass is this
                yield batch
        if self._pass is this:
            self.set_epoch(self._epoch + 1)

    def _ids(self) -> Ints:
        """This rank's patches. Further ones, with new ids, give all ranks as many."""
        (rank, ranks), total = _shard(), self._count * self._patches
        ids = np.arange(total)
        if self._shuffle:
            # Ranks must agree on the order, and without a seed each has entropy of its own.
            seed = self._seed if self._has_seed or ranks == 1 else 0
            ids = KeySource(seed).keys(total, ids + _SHUFFLE_IDS, self._epoch).argsort()
        extra = np.arange(total, total + -total % ranks)
        return np.concatenate([ids, ids[extra % total] + extra // total * total])[rank::ranks]

    def _settings(self) -> dict[str, Any]:
        return {
            "cases": self._count,
            "patches_per_case": self._patches,
            "batch_size": self._size,
            "shuffle": self._shuffle,
            "ranks": _shard()[1],
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was yielded, as plain values."""
        place = {"seed": self._seed, "epoch": self._epoch, "batch": self._batch}
        return {"version": _VERSION, **place, **self._settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from that place, with the same batches."""
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(f"state is a {type(state).__name__}; expected a state_dict()")
        check_version(state.get("version", _VERSION), _VERSION, "loader state")
        if missing := [key for key in self.state_dict() if key not in state]:
            raise ArgumentError(f"state lacks {missing}; expected what state_dict() gave")
        for name, own in self._settings().items():
            if state[name] != own:
                raise ArgumentError(
                    f"the state was saved with {name}={state[name]!r}, and here it is {own!r}; "
                    "to go on with other settings, call set_epoch instead"
                )
        seed, epoch = integer(state["seed"], "seed"), integer(state["epoch"], "epoch", 0)
        if (batch := integer(state["batch"], "batch", 0)) > len(self):
            raise ArgumentError(f"the state is at batch {batch}, and an epoch has {len(self)}")
        # A state from rank 0 serves all ranks: their patches have different ids.
        self._seed, self._epoch, self._batch, self._pass = seed, epoch, batch, None


def _shard() -> tuple[int, int]:
    """The rank, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank()), int(distributed.get_world_size())
    return 0, 1
