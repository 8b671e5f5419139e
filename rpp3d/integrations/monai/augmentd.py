"""A pipeline as one of MONAI's dictionary transforms."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, unknown
from rpp3d.integrations.monai.tensors import MetaTensor, as_volumes, wrapped_like
from rpp3d.optional import need
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.keys import worker_seed
from rpp3d.pipeline.pipeline import Pipeline

_transforms = need("monai.transforms")
KeyT = TypeVar("KeyT", bound=Hashable)


class Augmentd(_transforms.Randomizable, _transforms.MapTransform, _transforms.InvertibleTransform):  # type: ignore[misc, name-defined]
    """One of MONAI's dictionary transforms, which runs a pipeline on each sample.

    Each key holds one sample with its channels first, on the CPU or a GPU. MONAI's spatial axes 0,
    1 and 2 are the pipeline's D, H and W.

    A MetaTensor keeps its metadata, and its affine gives the spacing. Crops, pads and resizing
    update the affine, so the anatomy stays where it was. Flips and random rotations keep it, so the
    anatomy moves, unlike under MONAI's own flips. The result also records the draw, so that
    `Invertd` undoes the spatial steps.

    The draws follow `set_random_state` and `set_determinism`, whether or not the pipeline has a
    seed. `CacheDataset` treats the transform as random, and caches only what comes before it.

    Args:
        keys: The key or keys to work on; others pass through. Each needs a role in the pipeline.
            "image" and "label" have theirs by name, and `Pipeline(..., roles={"seg": "label"})`
            gives one to another.
        pipeline: The pipeline to run, whose layout must be NCDHW.
        allow_missing_keys: Whether a sample may lack some of `keys`.

    >>> from rpp3d.integrations.monai import Augmentd
    >>> flip = Augmentd("image", rpp3d.Pipeline([T.RandomFlip("W", p=1)]))
    >>> flip({"image": np.array([[[[1, 2, 3]]]], np.float32)})["image"].tolist()
    [[[[3.0, 2.0, 1.0]]]]
    """

    def __init__(
        self, keys: str | Collection[str], pipeline: Pipeline, allow_missing_keys: bool = False
    ) -> None:
        _transforms.MapTransform.__init__(self, keys, allow_missing_keys)
        options = read_pipeline(pipeline).options
        if options["layout"] != "NCDHW":
            raise ArgumentError(
                f"pipeline has the layout {options['layout']}; MONAI's channels come first, as in "
                "NCDHW"
            )
        for key in self.keys:
            if not options["roles"].get(key, key in ("image", "label")):
                raise ArgumentError(
                    f"keys holds {key!r}, which has no role: pass roles={{{key!r}: ...}} to the "
                    "pipeline, with 'image', 'label' or 'map'"
                )
        # Without a seed, a pipeline would mix in entropy that MONAI's state does not govern.
        self.pipeline = Pipeline(pipeline.steps, **{**options, "seed": options["seed"] or 0})

    def randomize(self, data: object = None) -> int:
        """Draws the id of the next sample from MONAI's random state."""
        return int(self.R.randint(2**63, dtype=np.int64))

    def __call__(self, data: Mapping[KeyT, object]) -> dict[KeyT, Any]:
        """Gives a new dictionary, in which the values of `keys` are augmented.

        Args:
            data: One sample, whose volumes are MetaTensors, tensors or NumPy arrays.
        """
        if not isinstance(data, Mapping):
            raise ArgumentTypeError(f"data is a {type(data).__name__}; expected a dictionary")
        for key in () if self.allow_missing_keys else self.keys:
            if key not in data:
                raise ArgumentError(unknown("key", key, map(str, data)))
        given: dict[Any, Any] = {key: data[key] for key in self.keys if key in data}
        # PyTorch's own DataLoader gives each worker a copy of the same MONAI state.
        ids, epoch = [self.randomize()], (worker_seed() or 0) % 2**63
        if not given:
            return dict(data)
        sample = as_volumes(given)
        draw = self.pipeline.draw(sample, ids=ids, epoch=epoch)
        results: dict[Any, Any] = self.pipeline.apply(draw, sample)
        first, text = next(iter(given.values())), functools.cache(draw.to_json)
        for key, value in results.items():
            like = given.get(key if key in given else key.removesuffix("_scales"), first)
            results[key] = wrapped_like(value, like)
            if key in given and isinstance(like, MetaTensor):
                # Invertd changes the mode of every transform, if it is to invert by nearest.
                trace = {"draw": text(), "mode": "bilinear"}
                self.push_transform(results[key], orig_size=like.shape[1:], extra_info=trace)
        return {**data, **results}

    def inverse(self, data: Mapping[KeyT, object]) -> dict[KeyT, Any]:
        """Undoes the spatial steps, as `Pipeline.invert` does. `Invertd` calls this.

        Args:
            data: One sample, whose `keys` hold MetaTensors that have this transform's record.
        """
        results = dict(data)
        for key in self.key_iterator(data):
            trace = self.pop_transform(data[key])["extra_info"]
            draw, sample = Draw.from_json(trace["draw"]), as_volumes({key: data[key]})
            how: Literal["nearest"] | None = "nearest" if trace["mode"] == "nearest" else None
            undone = self.pipeline.invert(draw, sample, interpolation=how, skip="functions")
            results[key] = wrapped_like(undone[key], data[key])
        return results
