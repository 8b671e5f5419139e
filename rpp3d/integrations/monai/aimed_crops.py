"""Entries for the crops that look at the data first, and their steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.integrations.monai.base_steps import as_given, or_own, read_sizes
from rpp3d.integrations.monai.crop_steps import Cut
from rpp3d.integrations.monai.spatial import padding
from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.kernels.labels.classes import MAX_GROUPS, ClassGroup
from rpp3d.program.domains import NOT_NEGATIVE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.measure import Query
from rpp3d.transforms.content import ByContent
from rpp3d.transforms.distributions import check_weights
from rpp3d.transforms.fields import each, flag, whole
from rpp3d.transforms.queries import Classes, Foreground
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Step

_LAST_RESORT = 1e-300  # the weight of a class that is taken only if no other is present


class CropForeground(ByContent):
    """Pads where its box leaves the volume. With `allow_smaller`, the margin alone never does."""

    allow_smaller: bool = setting(flag, default=False, kw_only=True)

    def _box(self, start: Ints, end: Ints, shape: Ints) -> tuple[Ints, Ints]:
        if self.allow_smaller:
            start, end = start.clip(0), np.minimum(end, shape)
        return self._rounded(start, end)

    def _pads(self, shape: Ints) -> Flags:
        has_margin = np.any(self.margin) and not self.allow_smaller
        return np.full(len(shape), has_margin or np.max(self.multiple) > 1)


class RandCropByLabel(Cut):
    """Takes `spatial_size` voxels around the one that `query` finds, or else from anywhere."""

    spatial_size: Sequence[int] = setting(read_sizes)
    allow_smaller: bool = setting(flag)
    query: Query = setting(as_given)

    @property
    def _queries(self) -> tuple[Query, ...]:
        return (self.query,)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        shape = np.broadcast_to(grid.shape, (rng.count, 3))
        size = np.minimum(or_own(self.spatial_size, shape), shape)
        start = rng.integers(shape - size + 1, 3)
        if grid.measure:
            for n, centre in enumerate(
                grid.measure(self.query, [*range(rng.count)], rng.uniform(2))
            ):
                if centre is not None:
                    start[n] = (centre[0] - size[n] // 2).clip(0, shape[n] - size[n])
        return {"start": start}

    def _box(self, params: StepParams, shape: Ints) -> tuple[Ints, Ints]:
        size = or_own(self.spatial_size, shape)
        if not self.allow_smaller and (is_small := (size > shape).any(axis=1)).any():
            raise ArgumentError(
                f"spatial_size is {self.spatial_size}, and a volume measures "
                f"{tuple(shape[is_small][0].tolist())}; put SpatialPadd first, or allow_smaller"
            )
        return params["start"], np.minimum(size, shape)


class _Probe:
    """Stands for an image, to find out whether a function only compares it with a number."""

    threshold: Any = None

    def __gt__(self, threshold: Any) -> "_Probe":
        (answer := _Probe()).threshold = threshold
        return answer


def _threshold(select_fn: Any, recipe: Recipe) -> Any:
    try:
        threshold = select_fn(_Probe()).threshold
    except Exception:
        threshold = None
    recipe.require(threshold is not None, "select_fn", select_fn, "expected lambda x: x > number")
    return threshold or 0


@entry("CropForegroundd")
def _content(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    recipe.has(transform.source_key)
    inner = transform.cropper
    recipe.require(inner.channel_indices is None, "channel_indices", inner.channel_indices)
    multiple = [max(k, 1) for k in read_sizes(inner.k_divisible, "k_divisible")]
    options = {
        "margin": inner.margin,
        "multiple": multiple,
        "allow_smaller": bool(inner.allow_smaller),
    }
    step = CropForeground(transform.source_key, _threshold(inner.select_fn, recipe), **options)
    if not step._pads(np.ones((1, 3), np.int64))[0]:
        return [step]
    borders, fill = padding(transform, recipe, "mode", inner.padder.kwargs).values()
    border, *others = dict.fromkeys(borders.values())
    is_plain = not others and border in ("constant", "edge")
    recipe.require(is_plain, "mode", transform.mode, "expected 'constant' or 'edge' for all keys")
    return [CropForeground(step.key, step.above, border=border, fill=fill, **options)]


@entry("FgBgToIndicesd")
def _list_two_classes(transform: Any, recipe: Recipe) -> list[Step]:
    for key in recipe.keys(transform):
        recipe.indices[key + transform.fg_postfix] = _aim(key, transform, transform.converter)
    return []


@entry("ClassesToIndicesd")
def _list_classes(transform: Any, recipe: Recipe) -> list[Step]:
    for key in recipe.keys(transform):
        recipe.indices[key + transform.indices_postfix] = _aim(key, transform, transform.converter)
    return []


def _aim(key: str, transform: Any, inner: Any) -> dict[str, Any]:
    """Where a transform looks for its classes."""
    count = getattr(inner, "num_classes", None)
    return {"key": key, "mask": transform.image_key, "above": inner.image_threshold, "count": count}


def _aimed(transform: Any, indices_key: Any, recipe: Recipe) -> tuple[dict[str, Any], Any]:
    """The arguments of a crop's query, and its number of classes if that is given."""
    recipe.moves(transform)
    recipe.num_samples *= transform.cropper.num_samples
    aim = _aim(transform.label_key, transform, transform.cropper)
    if indices_key is not None:
        if indices_key not in recipe.indices:
            raise ArgumentError(
                f"it takes its places from {indices_key!r}, which no transform has listed since "
                "the volumes last changed"
            )
        aim = dict(recipe.indices[indices_key])
    for key in filter(None, (aim["key"], aim["mask"])):
        recipe.has(key)
    recipe.use([aim["key"]], "nearest")
    count = aim.pop("count")
    return aim | {"is_exact": True}, count


def _crop(transform: Any, query: Query) -> list[Step]:
    inner = transform.cropper
    return [RandCropByLabel(inner.spatial_size, bool(inner.allow_smaller), query)]


@entry("RandCropByPosNegLabeld")
def _positive_and_negative(transform: Any, recipe: Recipe) -> list[Step]:
    aim, share = _aimed(transform, transform.fg_indices_key, recipe)[0], transform.cropper.pos_ratio
    groups = (
        ClassGroup(positive=True, negative=True),
        ClassGroup((0,), needs_mask=bool(aim["mask"])),
    )
    weights = max(share, _LAST_RESORT), max(1 - share, _LAST_RESORT)
    return _crop(transform, Classes(groups=groups, weights=weights, first_class=None, **aim))


@entry("RandCropByLabelClassesd")
def _by_classes(transform: Any, recipe: Recipe) -> list[Step]:
    (aim, count), ratios = (
        _aimed(transform, transform.indices_key, recipe),
        transform.cropper.ratios,
    )
    if ratios is None and count is None:  # each channel is then a class
        return _crop(transform, Foreground(**aim))
    ratios = [1] * whole(1, MAX_GROUPS)(count, "num_classes") if ratios is None else ratios
    check_weights(
        weights := each(NOT_NEGATIVE, MAX_GROUPS)(ratios, "ratios"), count or len(weights)
    )
    groups = tuple(ClassGroup((n,), needs_mask=bool(aim["mask"])) for n in range(len(weights)))
    return _crop(transform, Classes(groups=groups, weights=weights, first_class=0, **aim))
