"""The user's batch as 5-D arrays or lists of 4-D ones, each with a role; and the way back."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.inspection import INSPECTORS
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.arrays.volume import holds_volumes, unwrap
from rpp3d.errors import ArgumentError, Error, warn
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.pipeline.draw import Draw, read_spacing
from rpp3d.pipeline.volumes import Frames, with_volumes, without_volumes
from rpp3d.program.drawn import GridInfo
from rpp3d.program.ops import (
    Op,
    ResampleOp,
    StageInputs,
    StageOp,
    Value,
    channel_counts,
    follow,
    keys_with,
    roles_of,
)
from rpp3d.program.planner import Others
from rpp3d.program.roles import IMAGE, LABEL, Role
from rpp3d.program.runner import Roles
from rpp3d.transforms.fields import is_sequence

_ALL = slice(None)
_COORDINATES = {"point", "points", "keypoints", "landmarks", "box", "boxes", "bbox", "bboxes"}


class InputForm(NamedTuple):
    """All of a batch that is the same for any with its keys, ranks and specs."""

    roles: Roles
    samples: int
    shape: Ints  # one row of D, H, W, or one for each sample
    channels: int  # of all images together, or 0
    step_channels: dict[int, int]  # of the images that each intensity step works on
    draw_key: Hashable  # equal for batches that draw alike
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
    is_one_array: bool = False  # whether all that was given is an image with all five axes


def _rank(value: Any) -> int:
    """The number of axes. A list of arrays has as many as they would have if stacked."""
    try:
        if type(value) in (list, tuple):
            return len(value[0].shape) + 1 if value and hasattr(value[0], "shape") else 0
        return len(getattr(value, "shape", ()))
    except (TypeError, RuntimeError):  # a shape that is not an array's, or a nested tensor
        return 0


def read_inputs(
    given: Any, known: Mapping[str, Role | None], layout: str, ops: tuple[Op, ...]
) -> Inputs:
    # One bare batch is the commonest input, and is worth a short way.
    if type(given) in INSPECTORS and _rank(given) == 5 and (role := known["image"]):
        batch = as_batch(given, layout, "image")
        form = _form(batch.spec, ops, (("image", role),), (5,), False)
        return Inputs(given, {"image": batch}, form, None, True)
    values = given if isinstance(given, Mapping) else {"image": given}
    if values is not given and holds_volumes(given) and unwrap(given, "image")[1][0].is_label:
        values, known = {"label": given}, {"label": LABEL}
    values, frames = without_volumes(values, known, layout)
    roles = tuple([(key, role) for key in values if (role := known.get(key))])
    if not roles:
        raise ArgumentError(
            f"the batch has the keys {list(values)}, and none has a role: name one 'image', or "
            "pass roles={key: 'image'} to the pipeline"
        )
    ranks = tuple([_rank(values[key]) for key, _ in roles])
    single = max(ranks) < 5 and not any(type(values[key]) in (list, tuple) for key, _ in roles)
    for key in values.keys() - known.keys() if len(values) > len(roles) else ():
        _check_passes_through(key, _rank(values[key]) + single, ops)
    batches = {}
    for (key, _), rank in zip(roles, ranks, strict=True):
        try:
            value = values[key] if rank == 5 else _widened(values[key], rank, single, layout, key)
            batches[key] = as_batch(value, layout, key)
        except Error as error:
            if rank >= 3 or not isinstance(given, Mapping):
                raise
            raise type(error)(f"{error}. {not_a_volume(key)}") from None
    first, *others = [batch.spec for batch in batches.values()]
    return Inputs(given, batches, _form(first, ops, roles, ranks, single, *others), frames)


def not_a_volume(key: str) -> str:
    return f"If it is no volume, as a class is not, pass roles={{{key!r}: None}} to the pipeline"


def _check_passes_through(key: str, rank: int, ops: tuple[Op, ...]) -> None:
    if rank >= 4:
        raise ArgumentError(
            f"{key!r} is a volume with no role, and would be left behind: pass "
            f"roles={{{key!r}: ...}} with 'image', 'label', 'map', or None to let it through"
        )
    if key in _COORDINATES and any(isinstance(op, ResampleOp) for op in ops):
        warn(
            f"{key!r} has no role, so it passes through as it is while the volumes move; pass "
            f"roles={{{key!r}: None}} to the pipeline if that is meant, or 'points' or 'boxes'"
        )


def _warn_of_channel_order(ops: tuple[Op, ...], found: StageInputs, given: Collection[str]) -> None:
    for op in ops:
        if isinstance(op, StageOp) and op.lists_channels and not op.keys:
            order = [key for key in found[op.index] if key in given]
            if order != [key for key in given if key in order]:
                warn(
                    f"{op.name} has a value for each channel, and takes the images in alphabetical "
                    f"order: {', '.join(found[op.index])}. To choose the order, make one image of "
                    "them with Join, or give the step keys="
                )


def _widened(value: Any, rank: int, single: bool, layout: str, key: str) -> Any:
    """Gives a volume a channel axis, and a batch axis unless it is a list."""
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
    try:
        wide = value[None] if single else value
        if rank + single == 5:
            return wide
        return wide[:, None] if layout == "NCDHW" else wide[..., None]
    except (RuntimeError, TypeError):
        as_batch(value, layout, key)  # says why, if it is an array without memory
        raise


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
    for (key, role), spec in zip(roles, specs, strict=True):
        if (spec.shape[:, 0] != spec.shape[0, 0]).any():
            raise ArgumentError(f"the samples of {key} must all have as many channels")
        if role.channels not in (None, spec.shape[0, 0]):
            raise ArgumentError(
                f"{key} has {spec.shape[0, 0]} channels; {role.name} have three, for d, h and w"
            )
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
    found, results = follow(ops, values)
    _warn_of_channel_order(ops, found, values)
    lacking = {key for key, rank in zip(values, ranks, strict=True) if rank + single == 4}
    bare = frozenset(key for key, value in results.items() if value.like in lacking)
    return InputForm(
        roles,
        first.count,
        np.ascontiguousarray(shape),
        sum(value.channels for value in values.values() if value.role is IMAGE),
        counts := channel_counts(found),
        (first.count, shape.tobytes(), *counts.values()),
        results,
        first.count > 0 and not any(spec.is_list for spec in specs),
        single,
        bare,
        # Bare images that are stacked keep their new axis, as four axes would mean one sample.
        bare if single or 5 in ranks else bare.difference(keys_with(IMAGE, roles_of(results))),
    )


def input_grid(inputs: Inputs, spacing: Any) -> GridInfo:
    """The batch as the first step finds it. Its spacing is that of the Volumes unless given."""
    form, frames = inputs.form, inputs.frames
    rows = read_spacing(spacing, form.samples)
    if rows is None and frames:
        rows = frames.spacing
    grid = GridInfo(form.shape, rows, None, form.channels or 1)
    return grid._replace(orientation=frames.orientation, affine=frames.affines) if frames else grid


def as_given(
    inputs: Inputs, volumes: dict[str, Any], scales: dict[str, list[Any]]
) -> dict[str, Any]:
    """Takes off the axes that `read_inputs` put on."""
    form = inputs.form
    if form.is_single or form.bare:
        volumes = {key: _narrowed(inputs, key, value) for key, value in volumes.items()}
        scales = {key: [_narrowed(inputs, key, v) for v in own] for key, own in scales.items()}
    for key, levels in scales.items():
        volumes[f"{key}_scales"] = tuple(levels)
    return volumes


def _narrowed(inputs: Inputs, key: str, value: Any) -> Any:
    form, layout = inputs.form, next(iter(inputs.batches.values())).spec.layout
    axis, channel = (-1, (..., 0)) if layout == "NDHWC" else (-4, (..., 0, _ALL, _ALL, _ALL))
    if type(value) in (list, tuple):  # outside code may have given it more channels
        return (
            [item[channel] for item in value]
            if key in form.bare and value[0].shape[axis] == 1
            else value
        )
    value = value[channel] if key in form.bare_when_stacked and value.shape[axis] == 1 else value
    return value[0] if form.is_single else value


def item_count(value: Any) -> int | None:
    """The length of a sequence or of an array's first axis. Other values have none."""
    if _rank(value) and hasattr(value, "shape"):
        return int(value.shape[0])
    return len(value) if is_sequence(value) else None


def other_values(
    given: Any, volumes: Collection[str], count: int, is_single: bool
) -> list[dict[str, Any]]:
    """Gives each of `count` samples its part of the keys that are not volumes.

    A sequence or an array with an item for each sample is shared out, and all get any other value.
    """
    samples: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, value in given.items() if isinstance(given, Mapping) else ():
        if key in volumes:
            continue
        is_shared_out = not is_single and item_count(value) == count
        for n, own in enumerate(samples):
            own[key] = value[n] if is_shared_out else value
    return samples


def changed_values(before: Others, after: Others, is_single: bool) -> dict[str, Any]:
    """The keys that are no volumes and that outside code has set, as lists by sample."""
    keys = dict.fromkeys(
        key
        for old, new in zip(before, after, strict=True)
        for key in new
        if key not in old or new[key] is not old[key]
    )
    return {key: after[0][key] if is_single else [own[key] for own in after] for key in keys}


def outputs(
    inputs: Inputs, results: dict[str, Any], reframe: Callable[[], Floats] | None = None
) -> Any:
    """The results beside all that passed through. `reframe` gives the map for Volumes' affines."""
    if inputs.frames and reframe:
        results = with_volumes(
            results, inputs.frames, reframe(), inputs.form.results, inputs.batches
        )
    if isinstance(inputs.given, Mapping):
        return {**inputs.given, **results}
    if (key := inputs.form.roles[0][0]) != "image" and "image" in results:
        raise ArgumentError(f"the steps make an image beside it, so pass it as {{{key!r}: ...}}")
    return results[key]


def check_fits_draw(form: InputForm, draw: Draw) -> None:
    """Refuses a batch that is not like the one that a draw was made for."""
    check_shapes(form, len(draw.shapes), draw.shapes, "was made for")
    if form.channels not in (0, draw.channels):
        raise ArgumentError(
            f"the draw was made for {draw.channels} image channels, "
            f"and the batch has {form.channels}"
        )


def check_shapes(form: InputForm, count: int, shapes: Ints, verb: str) -> None:
    """Refuses a batch that does not have the samples that a draw was made for, or leads to."""
    if form.samples != count:
        raise ArgumentError(f"the draw has {count} samples, and the batch {form.samples}")
    if count and (wrong := (form.shape != shapes).any(axis=1)).any():
        sample = int(wrong.argmax())
        expected, given = (tuple(s[sample % len(s)].tolist()) for s in (shapes, form.shape))
        raise ArgumentError(f"sample {sample} measures {given}, and the draw {verb} {expected}")
