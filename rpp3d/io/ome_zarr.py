"""The metadata of OME-Zarr images, versions 0.1 to 0.6."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rpp3d.io.space import millimetres, named_axes, upright
from rpp3d.io.stored import Array

Json = dict[str, Any]

_OWN = "rpp3d"  # the attribute with the whole affine, of which OME's scale has no directions


def image_of(attributes: Json) -> Json | None:
    """The first pyramid that a group's attributes describe."""
    said = attributes.get("ome", attributes)
    image: Json | None = (said.get("multiscales") or [None])[0]
    version = image and (said.get("version") or image.get("version"))
    if version and not re.match(r"0\.[1-6](?![0-9])", str(version)):
        raise ValueError(f"it is OME-Zarr {version}; the versions up to 0.6 are known")
    return image


def geometry(attributes: Json, image: Json, level: Json, rank: int) -> tuple[str, Array | None]:
    """The axes and the affine of one of an image's levels."""
    steps, further = (list(own.get("coordinateTransformations") or ()) for own in (level, image))
    listed = _axes(image, steps, rank)
    # Since 0.6, what follows a system that has units leads on to others, such as an atlas's.
    if "coordinateSystems" not in image:
        steps += further
    elif steps and not any("unit" in axis for axis in listed):
        steps += [own for own in further if _system(own, "input") == _system(steps[-1])][:1]
        listed = _axes(image, steps, rank)
    axes = _letters(listed)
    if not steps:
        return axes, None
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in _flattened(steps):
        scale *= step.get("scale", 1)
        shift = shift * step.get("scale", 1) + step.get("translation", 0)
    spacing, origin = {}, {}
    for number, (letter, axis) in enumerate(zip(axes, listed, strict=True)):
        if letter in "DHW":
            unit = millimetres(axis.get("unit"), must_know=True)
            spacing[letter], origin[letter] = scale[number] * unit, shift[number] * unit
    affine = upright([spacing.get(a, 1) for a in "WHD"], [origin.get(a, 0) for a in "WHD"])
    whole = np.array(attributes.get(_OWN, {}).get("affine", affine))
    is_current = np.allclose(_without_directions(whole), affine, 1e-9, 0)  # OME's may be edited
    return axes, whole if is_current else affine


def _axes(image: Json, steps: list[Json], rank: int) -> list[Json]:
    """The axes of the coordinate system to which the steps lead."""
    listed = image.get("axes", "tczyx"[-rank:])
    if systems := image.get("coordinateSystems"):
        name = _system(steps[-1]) if steps else None
        named = [system for system in systems if name in (None, system["name"])]
        if not named:
            raise ValueError(f"its coordinate system {name!r} is not among those that it lists")
        listed = named[0]["axes"]
    return [axis if isinstance(axis, dict) else {"name": axis} for axis in listed]


def _system(step: Json, end: str = "output") -> Any:
    """The name of the coordinate system at one end of a step. Drafts of 0.6 give it bare."""
    named = step.get(end)
    return named.get("name") if isinstance(named, dict) else named


def _letters(listed: list[Json]) -> str:
    """Letters the axes by the names x, y and z, or else by the order of those in space."""
    letters = list(named_axes([axis["name"] for axis in listed]))
    spatial = [n for n, axis in enumerate(listed) if axis.get("type") == "space"]
    if any(letters[n] not in "DHW" for n in spatial):
        for n, letter in zip(reversed(spatial), "WHD", strict=False):
            letters[n] = letter
    pairs = zip(letters, listed, strict=True)
    return "".join("T" if axis.get("type") == "time" else letter for letter, axis in pairs)


def _flattened(steps: list[Json]) -> Iterator[Json]:
    for step in steps:
        if (kind := step.get("type", next(iter(step), None))) == "sequence":
            yield from _flattened(step["transformations"])
        elif kind == "identity" or (kind in ("scale", "translation") and kind in step):
            yield step
        else:
            raise ValueError(
                f"it has a coordinate transformation of the type {kind!r} or in a file of its "
                "own; expected a scale or a translation with its numbers"
            )


def _without_directions(affine: Array) -> Array:
    return upright(np.linalg.norm(affine[:3, :3], axis=0)[::-1].tolist(), affine[:3, 3].tolist())


def attributes_for(affine: Array, level: str) -> Json:
    """The attributes of an OME-Zarr 0.5 image with the axes C, D, H, W."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    finest = spacing.min()
    unit = "millimeter" if finest > 1e-2 else "micrometer" if finest > 1e-4 else "nanometer"
    scale, shift = (own / millimetres(unit) for own in (spacing, affine[2::-1, 3]))
    steps = [
        {"type": "scale", "scale": [1.0, *scale.tolist()]},
        {"type": "translation", "translation": [0.0, *shift.tolist()]},
    ]
    space = [{"name": name, "type": "space", "unit": unit} for name in "zyx"]
    image = {
        "axes": [{"name": "c", "type": "channel"}, *space],
        "datasets": [{"path": level, "coordinateTransformations": steps}],
    }
    return {"ome": {"version": "0.5", "multiscales": [image]}, _OWN: {"affine": affine.tolist()}}
