"""The user's batch as 5-D arrays or lists of 4-D ones, each with a role; and the way back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.volumes import Frames, without_volumes
from rpp3d.program.ops import Op, Value, follow, keys_with, roles_of
from rpp3d.program.roles import IMAGE, Role
from rpp3d.program.runner import Roles

_ALL = slice(None)


class InputForm(NamedTuple):
    """All of a batch that is the same for any with its keys, ranks and specs."""

    roles: Roles
    samples: int
    shape: Ints  # one row of D, H, W, or one for each sample
    channels: int  # of all images together, or 0
    step_channels: dict[int, int]  # of the images that each intensity step works on
    results: dict[str, Value]
    are_arrays: bool  # whether there are samples, and no list of them
    is_single: bool  # whether there was no batch axis
    bare: frozenset[str]  # the results whose inputs came without a channel axis
    bare_when_stacked: frozenset[str]  # those of them that also leave without it as one array


class Inputs(NamedTuple):
    given: Any
    batches: dict[str, Batch]
    form: InputForm
    frames: Frames | None  # if there were Volumes


def _rank(value: Any) -> int:
    """Of a list of arrays, the rank that they would have if stacked."""
    try:
        if type(value) in (list, tuple):
            return len(value[0].shape) + 1 if value and hasattr(value[0], "shape") else 0
        return len(getattr(value, "shape", ()))
    except TypeError:  # a shape that is not an array's
        return 0


def read_inputs(
    given: Any, known: Mapping[str, Role | None], layout: str, ops: tuple[Op, ...]
) -> Inputs:
    values = given if isinstance(given, Mapping) else {"image": given}
    values, frames = without_volumes(values, known, layout)
    roles = tuple([(key, role) for key in values if (role := known.get(key))])
    if not roles:
        raise ArgumentError(
            f"the batch has the keys {list(values)}, and none has a role: name one 'image', or "
            "pass roles={key: 'image'} to the pipeline"
        )
    ranks = tuple([_rank(values[key]) for key, _ in roles])
    single = max(ranks) < 5 and not any(type(values[key]) in (list, tuple) for key, _ in roles)
    for key, value in values.items() if len(values) > len(roles) else ():
        if key not in known and _rank(value) >= (3 if single else 4):
            raise ArgumentError(
                f"{key!r} is a volume with no role, and would be left behind: pass "
                f"roles={{{key!r}: ...}} with 'image', 'label', 'map', or None to let it through"
            )
    batches = {}
    for (key, _), rank in zip(roles, ranks, strict=True):
        value = values[key] if rank == 5 else _widened(values[key], rank, single, layout, key)
        batches[key] = as_batch(value, layout, key)
    first, *others = [batch.spec for batch in batches.values()]
    return Inputs(given, batches, _form(first, ops, roles, ranks, single, *others), frames)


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
        as_batch(value, layout, key)
        return [item[None] if layout == "NCDHW" else item[..., None] for item in value]
    value = value[None] if single else value
    if rank + single == 5:
        return value
    return value[:, None] if layout == "NCDHW" else value[..., None]


@cached_on_spec
def _form(
    first: Spec,
    ops: tuple[Op, ...],
    roles: Roles,
    ranks: tuple[int, ...],
    single: bool,
    *others: Spec,
) -> InputForm:
    shape, specs, name = first.shape[:, 1:], (first, *others), roles[0][0]
    for (key, _), spec in zip(roles, specs, strict=True):
        if (spec.shape[:, 0] != spec.shape[0, 0]).any():
            raise ArgumentError(f"the samples of {key} must all have as many channels")
        if spec.count != first.count:
            raise ArgumentError(f"{key} has {spec.count} samples, and {name} has {first.count}")
        if (wrong := (spec.shape[:, 1:] != shape).any(axis=1)).any():
            sample = int(wrong.argmax())
            sizes = [tuple(s.shape[sample % len(s.shape), 1:].tolist()) for s in (spec, first)]
            raise ArgumentError(
                f"sample {sample} of {key} measures {sizes[0]}, and that of {name} {sizes[1]}; "
                "they must lie on the same grid"
            )
    if first.count and not shape.all():
        raise ArgumentError(f"{name} has a sample without voxels")
    values = {
        key: Value(role, int(spec.shape[0, 0]), key)
        for (key, role), spec in zip(roles, specs, strict=True)
    }
    step_channels, results = follow(ops, values)
    lacking = {key for key, rank in zip(values, ranks, strict=True) if rank + single == 4}
    bare = frozenset(key for key, value in results.items() if value.like in lacking)
    return InputForm(
        roles,
        first.count,
        np.ascontiguousarray(shape),
        sum(value.channels for value in values.values() if value.role is IMAGE),
        step_channels,
        results,
        first.count > 0 and not any(spec.is_list for spec in specs),
        single,
        bare,
        # Bare images that are stacked keep their new axis, as four axes would mean one sample.
        bare if single or 5 in ranks else bare.difference(keys_with(IMAGE, roles_of(results))),
    )


def as_given(
    inputs: Inputs, volumes: dict[str, Any], scales: dict[str, list[Any]]
) -> dict[str, Any]:
    """Takes off the axes that `read_inputs` put on."""
    form = inputs.form
    if form.is_single or form.bare:
        volumes = {key: _narrowed(inputs, key, value) for key, value in volumes.items()}
        scales = {key: [_narrowed(inputs, key, v) for v in own] for key, own in scales.items()}
    return volumes | {f"{key}_scales": tuple(levels) for key, levels in scales.items()}


def _narrowed(inputs: Inputs, key: str, value: Any) -> Any:
    form, layout = inputs.form, next(iter(inputs.batches.values())).spec.layout
    channel = (..., 0) if layout == "NDHWC" else (..., 0, _ALL, _ALL, _ALL)
    if type(value) in (list, tuple):
        return [item[channel] for item in value] if key in form.bare else value
    value = value[channel] if key in form.bare_when_stacked else value
    return value[0] if form.is_single else value


def outputs(inputs: Inputs, results: dict[str, Any]) -> Any:
    if isinstance(inputs.given, Mapping):
        return {**inputs.given, **results}
    return results[inputs.form.roles[0][0]]
