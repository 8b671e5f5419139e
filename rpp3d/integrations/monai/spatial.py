"""Entries for the transforms that orient, space, flip, turn, zoom and deform."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.integrations.monai import affine_steps as affine
from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.integrations.monai.turn_steps import Flip, Orientation, Rotate90, Transpose
from rpp3d.integrations.monai.zoom_steps import CORNERS, Resize, Zoom
from rpp3d.optional import need
from rpp3d.program.domains import FINITE
from rpp3d.transforms.fields import is_sequence
from rpp3d.transforms.step import Step

_GRID_MODES = {"nearest": "nearest", **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear")}
_RESIZE_MODES = _GRID_MODES | {"nearest-exact": "nearest-exact", "area": "area"}
_GRID_BORDERS = {"zeros": "constant", "border": "edge", "reflection": "symmetric"}
_PAD_BORDERS = {name: name for name in ("constant", "edge", "reflect", "symmetric", "wrap")}
_PAD_BORDERS |= {"replicate": "edge", "circular": "wrap"}
CANONICAL = ((0, 1), (1, 1), (2, 1))  # RAS, in nibabel's form


def _named(
    transform: Any, recipe: Recipe, argument: str, names: Mapping[str, str]
) -> dict[str, str]:
    """Our name for each key's value of an argument."""
    found = {}
    for key, value in recipe.by_key(transform, getattr(transform, argument)).items():
        name = getattr(value, "value", value)
        recipe.require(name in names, argument, name, f"expected one of {', '.join(names)}")
        found[key] = names.get(name) or next(iter(names.values()))
    return found


def _modes(transform: Any, recipe: Recipe, names: Mapping[str, str]) -> dict[str, str]:
    """The interpolation of each key, from which its role follows. All results are float32."""
    recipe.moves(transform)
    modes = _named(transform, recipe, "mode", names)
    for key, mode in modes.items():
        recipe.use([key], "nearest" if mode.startswith("nearest") else "image")
    recipe.cast(modes, "float32")
    return modes


def _aligned(transform: Any, recipe: Recipe) -> list[str]:
    """The keys that have `align_corners`."""
    flags = getattr(transform, "align_corners", [False] * len(transform.keys))
    return [key for key, is_aligned in recipe.by_key(transform, flags).items() if is_aligned]


def _grid_sampling(transform: Any, recipe: Recipe) -> dict[str, Any]:
    """The `modes` and `borders` of a transform that calls torch's grid_sample."""
    modes = _modes(transform, recipe, _GRID_MODES)
    borders = _named(transform, recipe, "padding_mode", _GRID_BORDERS)
    for key in _aligned(transform, recipe):  # the mirror then stands on the last voxel's centre
        borders[key] = borders[key].replace("symmetric", "reflect")
    return {"modes": modes, "borders": borders}


def _resizing(transform: Any, recipe: Recipe) -> dict[str, str]:
    modes = _modes(transform, recipe, _RESIZE_MODES)
    for key in _aligned(transform, recipe):
        recipe.require(modes[key] == "linear", "align_corners", True, f"it is not for {modes[key]}")
        modes[key] = CORNERS
    return modes


def padding(
    transform: Any, recipe: Recipe, argument: str, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The `borders` and `fill` of a transform that pads. `options` are those it gives numpy.pad."""
    fill = 0
    for name, value in options.items():
        is_fill = name in ("value", "constant_values") and np.ndim(value) == 0
        recipe.require(is_fill, name, value)
        fill = value if is_fill else fill
    return {"borders": _named(transform, recipe, argument, _PAD_BORDERS), "fill": fill}


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if is_sequence(value) else (value,)


@entry("Orientationd")
def _orientation(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    inner = transform.ornt_transform
    if inner.as_closest_canonical:
        return [Orientation(CANONICAL)]
    try:
        target = need("nibabel.orientations").axcodes2ornt(inner.axcodes[:3], inner.labels)
    except ValueError:
        target = np.zeros((0, 2))
    if sorted(target[:, 0].tolist()) != [0, 1, 2]:
        raise ArgumentError(f"axcodes is {inner.axcodes!r}; expected a code for each of three axes")
    return [Orientation(tuple(map(tuple, target.astype(int).tolist())))]


@entry("Spacingd")
def _spacing(transform: Any, recipe: Recipe) -> list[Step]:
    inner, extents = transform.spacing_transform, transform.scale_extent
    recipe.require(not inner.recompute_affine, "recompute_affine", True)
    recipe.require(len(set(extents)) == 1, "scale_extent", extents, "all keys need the same")
    pixdim = np.append(inner.pixdim, [inner.pixdim[-1]] * 2)[:3]
    lowest = np.fmin(np.append(inner.min_pixdim, [math.nan] * 2)[:3], pixdim)
    highest = np.fmax(np.append(inner.max_pixdim, [math.nan] * 2)[:3], pixdim)
    rule = (
        pixdim.tolist(),
        lowest.tolist(),
        highest.tolist(),
        bool(inner.diagonal),
        bool(extents[0]),
    )
    sampling = _grid_sampling(transform, recipe)
    nearest = [key for key, mode in sampling["modes"].items() if mode == "nearest"]
    aligns = any(key in _aligned(transform, recipe) for key in nearest[:1])
    return [affine.Spacing(*rule, aligns, **sampling)]


@entry("Flipd", "RandFlipd")
def _flip(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    axes = transform.flipper.spatial_axis
    choice = (0, 1, 2) if axes is None else _as_tuple(axes)
    return [Flip([choice], prob=getattr(transform, "prob", 1))]


@entry("RandAxisFlipd")
def _axis_flip(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    return [Flip([[0], [1], [2]], prob=transform.prob)]


@entry("Rotate90d")
def _rotate90(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    return [Rotate90([transform.rotator.k], transform.rotator.spatial_axes)]


@entry("RandRotate90d")
def _random_rotate90(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    counts = range(1, transform.max_k + 1)
    return [Rotate90(counts, transform.spatial_axes, prob=transform.prob)]


@entry("Transposed")
def _transpose(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    given = transform.transform.indices
    order = [index + 4 * (index < 0) for index in given or ()]
    holds = order[:1] == [0] and sorted(order) == [0, 1, 2, 3]
    recipe.require(
        holds, "indices", given, "expected 0 for the channels, then 1, 2 and 3 in any order"
    )
    return [Transpose([index - 1 for index in order[1:]])] if holds else []


@entry("Rotated")
def _rotate(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rotator
    angles = _as_tuple(inner.angle) if is_sequence(inner.angle) else (inner.angle,) * 3
    if len(angles) != 3:
        raise ArgumentError(f"angle is {inner.angle!r}; expected one angle, or three")
    order = {"rotate_order": inner.rotate_order} if hasattr(inner, "rotate_order") else {}
    matrix = need("monai.transforms.utils").create_rotate(3, angles, **order)
    sampling = _grid_sampling(transform, recipe)
    return [affine.Affine(matrix.tolist(), keep_size=bool(inner.keep_size), **sampling)]


@entry("RandRotated")
def _random_rotate(transform: Any, recipe: Recipe) -> list[Step]:
    inner, sampling = transform.rand_rotate, _grid_sampling(transform, recipe)
    angles = _ranges(
        [inner.range_x, inner.range_y, inner.range_z], "range_x, range_y and range_z", 3
    )
    keep_size = bool(inner.keep_size)
    return [affine.RandAffine(angles, prob=transform.prob, keep_size=keep_size, **sampling)]


@entry("Affined")
def _affine(transform: Any, recipe: Recipe) -> list[Step]:
    inner, sampling = transform.affine, _grid_sampling(transform, recipe)
    recipe.require(not inner.affine_grid.align_corners, "align_corners", True)
    matrix = inner.affine_grid(spatial_size=(2, 2, 2), lazy=True)[1]
    return [affine.Affine(matrix.tolist(), spatial_size=inner.spatial_size, **sampling)]


def _ranges(given: Iterable[Any], argument: str, most: int) -> tuple[affine.Range, ...]:
    """MONAI's ranges, in which a number stands for minus to plus that, and None is left out."""
    pairs = [
        value if is_sequence(value) else (-value, value) for value in given if value is not None
    ]
    if len(pairs) > most or any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"{argument} is {given!r}; expected up to {most} numbers or pairs")
    return tuple((FINITE(low, argument), FINITE(high, argument)) for low, high in pairs)


def _random_grid(transform: Any, inner: Any, recipe: Recipe) -> dict[str, Any]:
    """The arguments that RandAffined and Rand3DElasticd share."""
    counts = {"rotate": 3, "shear": 6, "translate": 3, "scale": 3}
    ranges = {
        name: _ranges(getattr(inner.rand_affine_grid, f"{name}_range"), f"{name}_range", most)
        for name, most in counts.items()
    }
    others = {"prob": transform.prob, "spatial_size": inner.spatial_size}
    return ranges | others | _grid_sampling(transform, recipe)


@entry("RandAffined")
def _random_affine(transform: Any, recipe: Recipe) -> list[Step]:
    return [affine.RandAffine(**_random_grid(transform, transform.rand_affine, recipe))]


@entry("Rand3DElasticd")
def _elastic(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_3d_elastic
    (sigma,) = _ranges([inner.sigma_range], "sigma_range", 1)
    (magnitude,) = _ranges([inner.magnitude_range], "magnitude_range", 1)
    shared = _random_grid(transform, inner, recipe)
    return [affine.Rand3DElastic(sigma=sigma, magnitude=magnitude, **shared)]


@entry("Resized")
def _resize(transform: Any, recipe: Recipe) -> list[Step]:
    inner, modes = transform.resizer, _resizing(transform, recipe)
    recipe.require(not any(transform.anti_aliasing), "anti_aliasing", True, "use mode='area'")
    return [Resize(inner.spatial_size, inner.size_mode == "longest", modes=modes)]


def _zooming(transform: Any, inner: Any, recipe: Recipe) -> dict[str, Any]:
    # MONAI hands further arguments to its padding, which takes no notice of unknown ones unless it
    # has to pad, and then fails. Those are left out, as one of its own bundles has some.
    known = ("value", "constant_values", "stat_length", "end_values", "reflect_type")
    options = {name: value for name, value in inner.kwargs.items() if name in known}
    borders = padding(transform, recipe, "padding_mode", options)
    return {"keep_size": bool(inner.keep_size), "modes": _resizing(transform, recipe), **borders}


@entry("Zoomd")
def _zoom(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.zoomer
    if len(factors := _as_tuple(inner.zoom)) == 2:
        raise ArgumentError(f"zoom is {inner.zoom!r}; expected one factor, or three")
    return [Zoom(factors, factors, **_zooming(transform, inner, recipe))]


@entry("RandZoomd")
def _random_zoom(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_zoom
    return [
        Zoom(
            inner.min_zoom,
            inner.max_zoom,
            prob=transform.prob,
            **_zooming(transform, inner, recipe),
        )
    ]
