"""Lets an op take a Volume, or a list of them, and return the same."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.dynamo import may_be_traced, untraced
from rpp3d.arrays.volume import Volume, check_volume_layout, holds_volumes, unwrap
from rpp3d.geometry.anatomy import (
    anatomical_names,
    resolve_anatomy,
)
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints, host_array

F = TypeVar("F", bound=Callable[..., Any])
Matrix = NDArray[np.float64]
# (the op's arguments, sample, size before, size after): the map from a new index to an old one.
Rule = Callable[[dict[str, Any], int, Ints, Ints], Matrix]


def index_map(scale: Any = 1, offset: Any = 0) -> Matrix:
    matrix = np.eye(4)
    matrix[:3, :3] *= scale
    matrix[:3, 3] = offset
    return matrix


def row(values: Any, sample: int) -> Any:
    """Gives a sample's part of a per-axis parameter."""
    array = host_array(values, "a parameter")
    return array[sample] if array.ndim == 2 else array


def takes_volumes(rule: Rule | None = None, moves_only: bool = False) -> Callable[[F], F]:
    """Without a rule the affine is kept, so that what moves in the array moves in the world.

    A label stays one through an op that `moves_only`, or that interpolates, by default by a vote.
    """

    def decorate(op: F) -> F:
        def dispatch(x: Any, *arguments: Any, **options: Any) -> Any:
            if holds_volumes(x):
                bound = inspect.signature(op).bind(x, *arguments, **options)
                is_label = (x if isinstance(x, Volume) else x[0]).is_label
                can_vote = "interpolation" in bound.signature.parameters
                mixes = bound.arguments.get("antialias") or bound.arguments.get("argmax")
                if is_label and can_vote and not mixes:
                    bound.arguments.setdefault("interpolation", "label")
                bound.apply_defaults()
                keeps = moves_only or bound.arguments.get("interpolation") in ("label", "nearest")
                return _call(op, rule, dict(bound.arguments), keeps)
            return op(x, *arguments, **options)

        @functools.wraps(op)
        def call(x: Any, *arguments: Any, **options: Any) -> Any:
            if may_be_traced():  # as `graph_break`, without the cost of one more call
                return untraced(call, dispatch, (x, *arguments), options)
            return (dispatch if holds_volumes(x) else op)(x, *arguments, **options)

        return cast(F, call)

    return decorate


def _call(
    op: Callable[..., Any], rule: Rule | None, arguments: dict[str, Any], keeps_labels: bool
) -> Any:
    check_volume_layout(arguments["layout"])
    x, out = arguments["x"], arguments["out"]
    data, volumes = unwrap(x, "x")
    arguments |= {"x": data, "out": unwrap(out, "out")[0] if holds_volumes(out) else out}
    if anatomical_names(arguments.get("axes")):
        axes = [resolve_anatomy(arguments["axes"], volume.affine) for volume in volumes]
        arguments["axes"] = [[letter in chosen for letter in SPATIAL] for chosen in axes]
    results, wrapped = op(**arguments), []
    for n, volume in enumerate(volumes):
        result = results if isinstance(x, Volume) else results[n]
        before, after = (np.array(array.shape[1:]) for array in (volume.data, result))
        affine = volume.affine @ rule(arguments, n, before, after) if rule else volume.affine
        is_label = arguments.get("argmax") or (volume.is_label and keeps_labels)
        wrapped.append(Volume(result, affine, is_label=is_label))
    return wrapped[0] if isinstance(x, Volume) else wrapped
