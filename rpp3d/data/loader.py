"""The PatchLoader class: its options, its passes and its state."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from numpy.typing import ArrayLike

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
from rpp3d.pipeline.types import SampleLocations
from rpp3d.transforms.fields import flag, one_of, optional

_VERSION = 1
_LATER_SETTINGS = ("weights", "same_patches")  # which a state has only if they are set


class TorchDevice(Protocol):
    """A `torch.device`, described here so that the signature needs no PyTorch."""

    @property
    def type(self) -> str: ...


@dataclass(eq=False)
class _Pass:
    """One iterator over a loader."""

    has_begun: bool = False
    is_void: bool = False  # whether the epoch was chosen again before it had begun


class PatchLoader:
    """Yields dicts of augmented batches, and reads of each case only the box that a draw needs.

    It has threads of its own, so it needs no DataLoader around it. Every header is read when it is
    made, so a missing file shows at once. Each pass over it takes the next epoch, and `len` gives
    the number of batches in one, of which the last may be short.

    Patch k of case n has the id n · `patches_per_case` + k. To rounding, it is what the pipeline
    gives for the whole case with that id and the epoch, whatever the batch size, order or rank.

    Args:
        cases: A list of dicts with the same keys. A key with the role of a volume holds a path,
            what `io.open` gives, a Volume, or anything on the host with `shape`, `dtype` and
            slicing. A list of those is its channels, in that order. Points and boxes are arrays.
            They and all other values come out as lists.
        pipeline: The Pipeline that makes a patch of a case, usually with a crop as its first step.
        batch_size: The number of patches in a batch.
        device: "cpu", or "cuda" or "cuda:N" for an AMD or NVIDIA GPU, on whose current stream each
            batch is then ready. "auto" takes the GPU if the framework sees one. Without a
            `framework`, it does so only if PyTorch has already been imported.
        patches_per_case: How many patches each case gives in an epoch.
        shuffle: Whether each epoch takes its patches in a new random order.
        cache_dir: A folder that keeps what is decoded, measured or prepared once for each case, so
            that later runs find it. Without it, a temporary folder is used and removed.
        gpu_bytes: How many bytes of whole cases may stay on the GPU, so that they are not read
            again. Boxes and batches come on top.
        framework: "numpy", "torch" or "cupy". By default, batches are NumPy arrays on the CPU. On
            a GPU they are tensors, or CuPy arrays if PyTorch is not installed.
        grids: What becomes of a volume that is not on the grid of its case's image. With "check"
            it is an error. "trust" takes it voxel for voxel if it has the same size, whatever its
            affine says. "resample" puts it on the image's grid by the two affines, with zeros
            where it does not reach.
        locations: An entry for each case, which an aimed crop uses in place of a search, so the
            cases need no label. An entry holds (K, 3) voxels or (K, 6) boxes on the image's grid,
            or is a mapping from classes to those. A crop lies within a box, or around one that is
            smaller. A case whose entry is empty is cropped anywhere.
        weights: A number for each case. An epoch keeps its length, and each case gets its share of
            the patches, rounded up or down at random.
        extras: Further keys for each batch, whose values stay on the host. "ids" is a list of the
            patches' ids. "draw" is the Draw, which `Pipeline.apply` replays on the whole cases and
            `Pipeline.invert` undoes. "affine" is (N, 4, 4), with the affine that each patch would
            have as a Volume. That follows crops and resampling, but not flips and turns, which are
            meant to move the anatomy.
        same_patches: Whether every pass gives the patches of epoch 0, so that validation scores
            can be compared from epoch to epoch.
        progress: Whether to show on standard error how many cases have been prepared. By default,
            rank 0 shows it once that work has taken two seconds.

    >>> cases = [{"image": np.zeros((1, 20, 30, 40), "f4")}, {"image": np.ones((1, 9, 9, 9), "f4")}]
    >>> pipe = rpp3d.Pipeline([T.RandomCrop(8)])
    >>> (batch,) = rpp3d.data.PatchLoader(cases, pipe, 2, device="cpu", extras=["ids"])
    >>> batch["image"].shape, sorted(batch["ids"])
    ((2, 1, 8, 8, 8), [0, 1])
    """

    batch_sampler = None  # which Lightning expects of whatever has a `sampler`

    def __init__(
        self,
        cases: Sequence[Mapping[str, object]],
        pipeline: Pipeline,
        batch_size: int,
        *,
        device: str | TorchDevice = "auto",
        patches_per_case: int = 1,
        shuffle: bool = True,
        cache_dir: str | os.PathLike[str] | None = None,
        gpu_bytes: float = 0,
        framework: Literal["numpy", "torch", "cupy"] | None = None,
        grids: Literal["check", "trust", "resample"] = "check",
        locations: Sequence[SampleLocations] | None = None,
        weights: ArrayLike | None = None,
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
        self._order = order.EpochOrder(len(cases), patches, flag(shuffle, "shuffle"), weights)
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
        """Chooses the epoch of the next pass. A loaded state keeps its place if this is its epoch.

        Args:
            epoch: The number of the epoch, from 0.
        """
        epoch = integer(epoch, "epoch", 0)
        if epoch != self._epoch or self._pass:
            self._epoch, self._batch, self._pass = epoch, 0, None

    @property
    def sampler(self) -> _Sampler:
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
        """Gives the place after the last batch that was yielded, as plain values with a version.

        The state holds the seed, so it also resumes a pipeline with `seed=None`. One rank's state
        serves all ranks.
        """
        place = {"seed": self._seed, "epoch": self._epoch, "batch": self._batch}
        return {"version": _VERSION, **place, **self._settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved place, with the same batches.

        Args:
            state: What `state_dict` gave. It is refused if its loader had another number of cases,
                patches or ranks, or another `batch_size`, `shuffle`, `weights` or `same_patches`.
        """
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
        """Also sets the epoch of a pass that has not begun, as Lightning makes that first."""
        loader = self._loader
        if loader._pass and not loader._pass.has_begun:
            loader._pass.is_void, loader._pass = True, None
        loader.set_epoch(epoch)
