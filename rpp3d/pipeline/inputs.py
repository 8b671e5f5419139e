"""The user's batch as 5-D arrays or lists of 4-D ones, each with a role; and the way back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.volumes import Frames, without_volumes

_ALL = slice(None)


class Inputs(NamedTuple):
    given: Any
    batches: dict[str, Batch]
    roles: dict[str, str]
    ranks: dict[str, int]  # of each array as it was given; a list's samples count one more
    single: bool  # whether there was no batch axis
    layout: str
    count: int  # type: ignore[assignment]
    shape: Ints  # one row of D, H, W, or one for each sample
    channels: dict[str, slice]  # each image's place among the channels of all images
    frames: Frames | None  # if there were Volumes

    @property
    def are_arrays(self) -> bool:
        """Whether there are samples, and no list of them."""
        return self.count > 0 and not any(batch.spec.is_list for batch in self.batches.values())

    @property
    def total_channels(self) -> int:
        return max((part.stop for part in self.channels.values()), default=1)


def _rank(value: Any) -> int:
    """Of a list of arrays, the rank that they would have if stacked."""
    try:
        if type(value) in (list, tuple):
            return len(value[0].shape) + 1 if value and hasattr(value[0], "shape") else 0
        return len(getattr(value, "shape", ()))
    except TypeError:  # a shape that is not an array's
        return 0


def read_inputs(given: Any, known: Mapping[str, str | None], layout: str) -> Inputs:
    given, frames = without_volumes(given, known, layout)
    values = given if isinstance(given, Mapping) else {"image": given}
    roles = {key: role for key in values if (role := known.get(key))}
    if not roles:
        raise ArgumentError(
            f"the batch has the keys {list(values)}, and none has a role: name one 'image', or "
            "pass roles={key: 'image'} to the pipeline"
        )
    ranks = {key: _rank(values[key]) for key in roles}
    rank = max(ranks.values())
    single = rank < 5 and not any(type(values[key]) in (list, tuple) for key in roles)
    for key, value in values.items():
        if key not in known and _rank(value) >= (3 if single else 4):
            raise ArgumentError(
                f"{key!r} is a volume with no role, and would be left behind: pass "
                f"roles={{{key!r}: ...}} with 'image', 'label', 'map', or None to let it through"
            )
    batches = {
        key: as_batch(_widened(values[key], ranks[key], single, layout, key), layout, key)
        for key in roles
    }
    specs = [batch.spec for batch in batches.values()]
    shape = _common_shape(specs[0], tuple(roles), *specs[1:])
    channels, total = {}, 0
    for key in sorted((key for key in roles if roles[key] == "image"), key=str):
        channels[key] = slice(total, total := total + int(batches[key].spec.shape[0, 0]))
    return Inputs(
        given, batches, roles, ranks, single, layout, specs[0].count, shape, channels, frames
    )


def _widened(value: Any, rank: int, single: bool, layout: str, key: str) -> Any:
    """With a channel axis, and with a batch axis unless it is a list."""
    is_list = type(value) in (list, tuple)
    if is_list and not value:
        raise ArgumentError(f"{key} is an empty list; an empty batch needs a shape, as an array")
    if rank + single not in (4, 5):
        as_batch(value, layout, key)  # says best what is wrong with anything but a bare volume
        raise ArgumentError(
            f"{key} has shape {tuple(value.shape)}, beside a batch; it needs a batch axis"
        )
    if is_list:
        if rank == 4:
            as_batch(value, layout, key)
            return [item[None] if layout == "NCDHW" else item[..., None] for item in value]
        return value
    value = value[None] if single else value
    if rank + single == 5:
        return value
    return value[:, None] if layout == "NCDHW" else value[..., None]


@cached_on_spec
def _common_shape(first: Spec, keys: tuple[str, ...], *others: Spec) -> Ints:
    shape = first.shape[:, 1:]
    for key, spec in zip(keys, (first, *others), strict=True):
        if (spec.shape[:, 0] != spec.shape[0, 0]).any():
            raise ArgumentError(f"the samples of {key} must all have as many channels")
        if spec.count != first.count:
            raise ArgumentError(f"{key} has {spec.count} samples, and {keys[0]} has {first.count}")
        if (wrong := (spec.shape[:, 1:] != shape).any(axis=1)).any():
            sample = int(wrong.argmax())
            sizes = [tuple(s.shape[sample % len(s.shape), 1:].tolist()) for s in (spec, first)]
            raise ArgumentError(
                f"sample {sample} of {key} measures {sizes[0]}, and that of {keys[0]} {sizes[1]}; "
                "they must lie on the same grid"
            )
    if first.count and not shape.all():
        raise ArgumentError(f"{keys[0]} has a sample without voxels")
    return np.ascontiguousarray(shape)


def as_given(inputs: Inputs, key: str, value: Any, has_channels: bool = False) -> Any:
    """Takes off the axes that `read_inputs` put on."""
    bare = inputs.ranks[key] + inputs.single == 4 and not has_channels
    channel = (..., 0) if inputs.layout == "NDHWC" else (..., 0, _ALL, _ALL, _ALL)
    if type(value) in (list, tuple):
        return [item[channel] for item in value] if bare else value
    # Bare images that are stacked keep their new axis, as four axes would mean one sample.
    if bare and (inputs.single or inputs.roles[key] != "image" or 5 in inputs.ranks.values()):
        value = value[channel]
    return value[0] if inputs.single else value


def outputs(inputs: Inputs, results: dict[str, Any]) -> Any:
    return {**inputs.given, **results} if isinstance(inputs.given, Mapping) else results["image"]
