"""The public face of the patch loader: its options, its passes and its state."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rpp3d.data import order
from rpp3d.data.cases import copied_cases
from rpp3d.data.feed import Feed, FeedOptions
from rpp3d.data.grids import RULES
from rpp3d.data.requests import EXTRAS
from rpp3d.data.store import Store
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.draw import check_version
from rpp3d.pipeline.keys import KeySource
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.transforms.fields import flag, one_of, optional

_VERSION = 1
_LATER_SETTINGS = ("weights", "same_patches")  # which a state has only if they are set


@dataclass(eq=False)
class _Pass:
    has_begun: bool = False
    is_void: bool = False  # whether the epoch was chosen again before it had begun


class PatchLoader:
    """Yields dicts of augmented batches, reading of each case only the box that a draw needs.

    `cases` maps keys to paths, Volumes, or anything on the host with `shape`, `dtype` and slicing,
    or to lists of those, which are channels. Patch k of case n has the id
    n · `patches_per_case` + k, and is what `pipeline` gives for that id and the epoch.

    `device` is "cpu", "cuda" or "cuda:N", and `framework` "numpy", "torch" or "cupy". By default
    batches are tensors on PyTorch's current GPU if PyTorch has been imported and sees one, and
    otherwise NumPy arrays. Up to `gpu_bytes` of whole cases stay on the GPU. What is decoded,
    measured or prepared once for each case goes into `cache_dir`, or without it into a temporary
    folder that goes with the loader. `progress` shows that work, by default if it takes a while.

    `grids` is "check", "trust" or "resample", for a volume that is not on its image's grid.
    `locations` has the voxels or boxes to aim at in each case, in place of a search, and `weights`
    each case's share of an epoch. `extras` names what else a batch carries, of "ids", "draw" and
    "affine". With `same_patches`, every pass gives those of epoch 0, as validation wants.

    >>> cases = [{"image": np.zeros((1, 20, 30, 40), "f4")}, {"image": np.ones((1, 9, 9, 9), "f4")}]
    >>> pipe = rpp3d.Pipeline([rpp3d.transforms.RandomCrop(8)])
    >>> (batch,) = rpp3d.data.PatchLoader(cases, pipe, 2, device="cpu", extras=["ids"])
    >>> batch["image"].shape, sorted(batch["ids"])
    ((2, 1, 8, 8, 8), [0, 1])
    """

    batch_sampler = None  # which Lightning expects of whatever has a `sampler`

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
        framework: str | None = None,
        grids: str = "check",
        locations: Sequence[Any] | None = None,
        weights: Sequence[float] | None = None,
        extras: str | Sequence[str] = (),
        same_patches: bool = False,
        progress: bool | None = None,
    ) -> None:
        self._size = integer(batch_size, "batch_size", 1)
        patches = integer(patches_per_case, "patches_per_case", 1)
        self._same_patches = flag(same_patches, "same_patches")
        is_size = isinstance(gpu_bytes, float) and gpu_bytes >= 0  # such as 20e9
        names = extras if isinstance(extras, list | tuple) else [extras]
        self._options = FeedOptions(
            pipeline=read_pipeline(pipeline),
            cases=copied_cases(cases),
            locations=locations,
            grids=one_of(RULES)(grids, "grids"),
            device=device,
            framework=optional(one_of(("numpy", "torch", "cupy")))(framework, "framework"),
            gpu_bytes=gpu_bytes if is_size else integer(gpu_bytes, "gpu_bytes", 0),
            store=Store(cache_dir),
            extras=tuple(one_of(EXTRAS)(name, "extras") for name in names),
            progress=optional(flag)(progress, "progress"),
            folder=os.getcwd(),
        )
        self._order = order.Order(len(cases), patches, flag(shuffle, "shuffle"), weights)
        self._feed: Feed | None = Feed(self._options)
        self._feed.warn_of_whole_volumes()
        if locations is not None:  # a copy of the loader gets them as they were checked
            checked = [case.locations for case in self._feed.cases]
            self._options = self._options._replace(locations=checked)
        seed = self._options.pipeline.options["seed"]
        self._has_seed = seed is not None
        self._seed = secrets.randbits(63) if seed is None else seed
        self._epoch = self._batch = 0
        self._pass: _Pass | None = None  # the pass that has been made at this epoch, if one has

    def __getstate__(self) -> dict[str, Any]:
        """The copy opens its cases and its device when its first pass begins."""
        return vars(self) | {"_feed": None, "_pass": None}

    def __len__(self) -> int:
        """The batches that this rank gets in an epoch. The last may be short."""
        return -(-self._order.total // (order.shard()[1] * self._size))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. A loaded state keeps its place if this is its epoch."""
        epoch = integer(epoch, "epoch", 0)
        if epoch != self._epoch or self._pass:
            self._epoch, self._batch, self._pass = epoch, 0, None

    @property
    def sampler(self) -> "_Sampler":
        """The object with `set_epoch` that trainers such as Lightning look for in a loader."""
        return _Sampler(self)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each pass takes the epoch after the last one's, unless another has been chosen."""
        if self._pass:
            self.set_epoch(self._epoch + 1)
        self._pass = _Pass()
        epoch = 0 if self._same_patches else self._epoch
        # Ranks must agree on the order, and without a seed each has entropy of its own.
        ids = self._order.ids(self._seed if self._has_seed or order.shard()[1] == 1 else 0, epoch)
        return self._batches(self._pass, ids[self._batch * self._size :], self._seed, epoch)

    def _batches(self, this: _Pass, ids: Ints, seed: int, epoch: int) -> Iterator[dict[str, Any]]:
        if this.is_void:
            yield from self
            return
        this.has_begun = True
        while len(ids):  # a second time in a forked child, which has none of the feed's threads
            if not (self._feed and self._feed.is_own):
                self._feed = Feed(self._options)
            feed, keys = self._feed, KeySource(seed).keys(len(ids), ids, epoch)
            batches = feed.batches(ids, self._order.case_numbers(ids), keys, self._size)
            with contextlib.closing(batches):
                while len(ids) and feed.is_own:
                    batch, ids = next(batches), ids[self._size :]
                    self._batch += self._pass is this
                    yield batch
        if self._pass is this:
            self.set_epoch(self._epoch + 1)

    def _settings(self) -> dict[str, Any]:
        later = {"weights": self._order.weights_digest(), "same_patches": self._same_patches}
        return {
            "cases": self._order.cases,
            "patches_per_case": self._order.patches,
            "batch_size": self._size,
            "shuffle": self._order.shuffle,
            "ranks": order.shard()[1],
            **{name: value for name, value in later.items() if value},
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
        if missing := [key for key in self.state_dict() if key not in (*state, *_LATER_SETTINGS)]:
            raise ArgumentError(f"state lacks {missing}; expected what state_dict() gave")
        for name, own in (dict.fromkeys(_LATER_SETTINGS) | self._settings()).items():
            if state.get(name) != own:
                raise ArgumentError(
                    f"the state was saved with {name}={state.get(name)!r}, and here it is {own!r}; "
                    "to go on with other settings, call set_epoch instead"
                )
        seed, epoch = integer(state["seed"], "seed"), integer(state["epoch"], "epoch", 0)
        if (batch := integer(state["batch"], "batch", 0)) > len(self):
            raise ArgumentError(f"the state is at batch {batch}, and an epoch has {len(self)}")
        # A state from rank 0 serves all ranks: their patches have different ids.
        self._seed, self._epoch, self._batch, self._pass = seed, epoch, batch, None


class _Sampler:
    def __init__(self, loader: PatchLoader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Also holds for a pass that has not begun, as Lightning makes one before it calls this."""
        loader = self._loader
        if loader._pass and not loader._pass.has_begun:
            loader._pass.is_void, loader._pass = True, None
        loader.set_epoch(epoch)
