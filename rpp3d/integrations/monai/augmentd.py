"""A pipeline as one of MONAI's dictionary transforms."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError, unknown, within
from rpp3d.optional import need
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.keys import worker_seed
from rpp3d.pipeline.pipeline import Pipeline

_transforms = need("monai.transforms")
_MetaTensor = need("monai.data").MetaTensor


class Augmentd(_transforms.Randomizable, _transforms.MapTransform):  # type: ignore[misc, name-defined]
    """Runs `pipeline` on the `keys` of one sample, whose axes C, i, j, k it calls C, D, H, W.

    Each key needs a role in the pipeline. The draws follow MONAI's random state. A MetaTensor
    keeps its metadata, and its affine gives the spacing and is updated as a Volume's is.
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
        grid = next((v.affine for v in given.values() if isinstance(v, _MetaTensor)), None)
        sample = {key: _unwrapped(key, value, grid) for key, value in given.items()}
        results = self.pipeline(sample, ids=ids, epoch=epoch)
        for key, value in results.items():
            like = given[key if key in given else key.removesuffix("_scales")]
            results[key] = _wrapped(value, like)
        return {**data, **results}


def _unwrapped(key: str, value: Any, grid: Any) -> Any:
    """An array without an affine lies on the grid of the others."""
    if len(shape := tuple(getattr(value, "shape", ()))) != 4:
        raise ArgumentError(
            f"{key} has shape {shape}; expected one sample, as channels and three spatial axes: "
            "put LoadImaged and EnsureChannelFirstd before this transform"
        )
    if isinstance(value, _MetaTensor):
        if value.pending_operations:
            raise ArgumentError(f"{key} has lazy operations pending; put ApplyPendingd first")
        value, grid = value.as_tensor(), value.affine
    with within(key):
        return value if grid is None else Volume(value, grid.cpu().numpy())


def _wrapped(value: Any, like: Any) -> Any:
    if type(value) is tuple:
        return tuple(_wrapped(level, like) for level in value)
    data = value.data if isinstance(value, Volume) else value
    if not isinstance(like, _MetaTensor):
        return data
    tensor = _MetaTensor(
        data, meta=copy.copy(like.meta), applied_operations=list(like.applied_operations)
    )
    tensor.affine = like.affine.new_tensor(value.affine.tolist())
    return tensor
