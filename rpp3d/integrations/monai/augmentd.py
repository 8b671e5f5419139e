"""A pipeline as one of MONAI's dictionary transforms."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, unknown
from rpp3d.integrations.monai.tensors import MetaTensor, as_volumes, wrapped_like
from rpp3d.optional import need
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.keys import worker_seed
from rpp3d.pipeline.pipeline import Pipeline

_transforms = need("monai.transforms")


class Augmentd(_transforms.Randomizable, _transforms.MapTransform, _transforms.InvertibleTransform):  # type: ignore[misc, name-defined]
    """Runs `pipeline` on the `keys` of one sample, whose axes C, i, j, k it calls C, D, H, W.

    Each key needs a role in the pipeline. The draws follow MONAI's random state. A MetaTensor
    keeps its metadata, and its affine gives the spacing and is updated as a Volume's is. It also
    records the draw, so that `Invertd` undoes the spatial steps.
    """

    def __init__(self, keys: Any, pipeline: Pipeline, allow_missing_keys: bool = False) -> None:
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

    def randomize(self, data: Any = None) -> int:
        """The id of the next sample."""
        return int(self.R.randint(2**63, dtype=np.int64))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if not isinstance(data, Mapping):
            raise ArgumentTypeError(f"data is a {type(data).__name__}; expected a dictionary")
        for key in () if self.allow_missing_keys else self.keys:
            if key not in data:
                raise ArgumentError(unknown("key", key, map(str, data)))
        given = {key: data[key] for key in self.keys if key in data}
        # PyTorch's own DataLoader gives each worker a copy of the same MONAI state.
        ids, epoch = [self.randomize()], (worker_seed() or 0) % 2**63
        if not given:
            return dict(data)
        sample = as_volumes(given)
        draw = self.pipeline.draw(sample, ids=ids, epoch=epoch)
        results = self.pipeline.apply(draw, sample)
        first, text = next(iter(given.values())), functools.cache(draw.to_json)
        for key, value in results.items():
            like = given.get(key if key in given else key.removesuffix("_scales"), first)
            results[key] = wrapped_like(value, like)
            if key in given and isinstance(like, MetaTensor):
                # Invertd changes the mode of every transform, if it is to invert by nearest.
                trace = {"draw": text(), "mode": "bilinear"}
                self.push_transform(results[key], orig_size=like.shape[1:], extra_info=trace)
        return {**data, **results}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Undoes the spatial steps on each MetaTensor, as `Pipeline.invert` does."""
        results = dict(data)
        for key in self.key_iterator(data):
            trace = self.pop_transform(data[key])["extra_info"]
            draw, sample = Draw.from_json(trace["draw"]), as_volumes({key: data[key]})
            how = "nearest" if trace["mode"] == "nearest" else None
            undone = self.pipeline.invert(draw, sample, interpolation=how, skip="functions")
            results[key] = wrapped_like(undone[key], data[key])
        return results
