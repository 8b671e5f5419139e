"""The Pipeline that `convert` gives, which also takes a sample as the Compose took it."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rpp3d.arrays.volume import Volume, holds_volumes
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.integrations.monai.tensors import MetaTensor, as_meta_tensor, as_volumes, wrapped_like
from rpp3d.io.files import read
from rpp3d.io.grid import check_same_grid
from rpp3d.ops.permute import permute
from rpp3d.optional import need
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.types import AnyBatch, CallOptions, InvertOptions, Keyed


class Intake(NamedTuple):
    """What a Compose does to a sample apart from its steps."""

    loads: bool = False
    channel_dims: Mapping[str, Any] = {}  # of EnsureChannelFirstd; None goes by the metadata
    device: Any = None


class ConvertedPipeline(Pipeline):
    """A Pipeline that also takes the paths or the MetaTensors of one sample; see `convert`."""

    num_samples = 1
    _intake = Intake()

    # Unlike other pipelines, this one takes only dictionaries.
    def __call__(self, batch: Keyed, **options: Unpack[CallOptions]) -> dict[str, Any]:  # type: ignore[override]
        return self._through(lambda taken: Pipeline.__call__(self, taken, **options), batch)

    def draw(self, batch: AnyBatch, **options: Unpack[CallOptions]) -> Draw:
        return super().draw(self._unwrapped(self._taken(batch, self._intake.device)), **options)

    def apply(self, draw: Draw, batch: Keyed) -> dict[str, Any]:  # type: ignore[override]
        return self._through(lambda taken: Pipeline.apply(self, draw, taken), batch)

    def invert(self, draw: Draw, batch: Keyed, **options: Unpack[InvertOptions]) -> dict[str, Any]:  # type: ignore[override]
        """Gives Volumes back with the axes of `io.read`, and all else with those of LoadImaged."""
        loaded = _as_mapping(batch) if self._intake.loads else {}
        inverted = super().invert(draw, unwrapped := self._unwrapped(batch), **options)
        for key, value in loaded.items():
            if self._engine.result_roles.get(key) and not holds_volumes(value):
                inverted[key] = permute(inverted[key], "WHD")
        return inverted if unwrapped is batch else _rewrapped(inverted, batch)

    def explain(self, batch: AnyBatch, *, spacing: ArrayLike | None = None) -> str:
        taken = self._taken(batch, self._intake.device)
        return super().explain(self._unwrapped(taken), spacing=spacing)

    def _as_case(self, sample: Mapping[str, Any]) -> Any:
        """Gives a sample as the loader takes it: with its files unread, or else as Volumes."""
        if not self._intake.loads:
            return self._unwrapped(self._taken(sample, None))
        for key in filter(self._options["roles"].get, sample):
            _refuse_npy(_paths(sample[key]))
        return sample

    def _through(self, run: Callable[[Keyed], dict[str, Any]], batch: Keyed) -> dict[str, Any]:
        taken = self._taken(batch, self._intake.device)
        results = run(unwrapped := self._unwrapped(taken))
        if unwrapped is not taken:
            return _rewrapped(results, taken)
        paths = {key: _paths(batch[key]) for key in batch if self._options["roles"].get(key)}
        if not any(paths.values()):
            return results
        return {key: as_meta_tensor(value, paths.get(key, [])) for key, value in results.items()}

    def _taken(self, batch: object, device: Any) -> dict[str, Any]:
        """The batch with its files read, its channels first, and on a device."""
        taken, (loads, channel_dims, _) = dict(_as_mapping(batch)), self._intake
        for key, value in taken.items():
            if self._options["roles"].get(key):
                with within(key):
                    if loads:
                        value = _loaded(value)
                    elif key in channel_dims:
                        value = _channel_first(value, channel_dims[key])
                    taken[key] = value if device is None else _on_device(value, device)
        return taken

    def _unwrapped(self, batch: Keyed) -> Keyed:
        """The batch with Volumes for its MetaTensors, or the batch itself if it has none."""
        roles = self._engine.result_roles
        given = batch.items() if isinstance(batch, Mapping) else ()
        volumes = {key: value for key, value in given if roles.get(key)}
        if not any(isinstance(value, MetaTensor) for value in volumes.values()):
            return batch
        return {**batch, **as_volumes(volumes)}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"intake": self._intake, "num_samples": self.num_samples}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._intake, self.num_samples = state["intake"], state["num_samples"]


def _as_mapping(batch: object) -> Mapping[str, Any]:
    if not isinstance(batch, Mapping):
        raise ArgumentTypeError(
            f"batch is a {type(batch).__name__}; expected a dictionary, as the Compose took"
        )
    return batch


def _rewrapped(results: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    first = next(value for value in given.values() if isinstance(value, MetaTensor))
    return {key: wrapped_like(value, given.get(key, first)) for key, value in results.items()}


def _paths(value: Any) -> list[Any]:
    """The files that a key's value names, which are none if it holds arrays."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _refuse_npy(paths: list[Any]) -> None:
    for path in paths:
        if os.fspath(path).lower().endswith(".npy"):
            raise ArgumentError(
                f"{path}: LoadImaged orders the axes of .npy files otherwise than those of scans; "
                "leave it out of the Compose, and pass the arrays"
            )


def _loaded(value: Any) -> Any:
    """As in LoadImaged, the files in a list are the channels of one volume."""
    if isinstance(value, MetaTensor):
        raise ArgumentTypeError(
            "it is a MetaTensor, and the Compose loads files; pass a path or what io.read gives"
        )
    if not (paths := _paths(value)):
        return value
    _refuse_npy(paths)
    first, *others = volumes = [read(path) for path in paths]
    for other in others:
        check_same_grid(first, other)
    if not others:
        return first
    return Volume(np.concatenate([volume.data for volume in volumes]), first.affine)


def _channel_first(value: Any, channel_dim: Any) -> Any:
    """Does what EnsureChannelFirstd does, to one sample or to a batch with five axes."""
    if (rank := len(getattr(value, "shape", ()))) not in (3, 4, 5):
        return value
    if channel_dim is None and isinstance(value, MetaTensor):
        channel_dim = value.meta.get("original_channel_dim")
    if rank == 3:
        return value[None]
    if channel_dim in (None, "no_channel", 0) or math.isnan(channel_dim):
        return value
    return need("monai.transforms").moveaxis(value, int(channel_dim) % 4 + rank - 4, rank - 4)


def _on_device(value: Any, device: Any) -> Any:
    torch = need("torch")
    if type(value) in (list, tuple):
        return [_on_device(item, device) for item in value]
    if holds_volumes(value):
        return Volume(_on_device(value.data, device), value.affine, is_label=value.is_label)
    if isinstance(value, np.ndarray):  # whose bytes may be read-only, swapped or in reverse
        value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    return value.to(device) if isinstance(value, torch.Tensor) else value
