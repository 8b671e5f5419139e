"""The step that makes up an image for a label."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.pointwise.artefact_stages import paint_label
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import FINITE, NOT_NEGATIVE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.paint_op import PaintOp
from rpp3d.transforms.distributions import Random, RandomReader, Uniform, highest, lowest, sample
from rpp3d.transforms.fields import Reader, each, keyed, optional, region, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Occasional
from rpp3d.transforms.types import Region

Tissue = Mapping[str, Region | Random]  # "labels", and perhaps "mean" and "std"
_MOST_LISTED = 256  # labels; each voxel is compared with all of them
_READERS: dict[str, Reader] = {
    "labels": region,
    "mean": RandomReader(FINITE),
    "std": RandomReader(NOT_NEGATIVE),
}


def _tissue(value: Any, argument: str) -> dict[str, Any]:
    given = keyed(_READERS, lambda own, _: own)(value, argument)
    if "labels" not in given:
        raise ArgumentError(f"{argument} has no key 'labels'")
    return {key: _READERS[key](own, f"{argument}[{key!r}]") for key, own in given.items()}


class LabelsToImage(Occasional):
    """Makes up an image for a label, with random brightness and noise for each class.

    The voxels of each label value become normal noise with a mean and a standard deviation of their
    own. The image is float32. The batch needs no image beforehand, unless samples may skip the
    step: those keep the image that they had. Labels are told apart up to 2⁵³, so renumber larger
    ids first.

    Args:
        mean, std: Each is a number or a range (low, high), from which every label draws uniformly,
            whichever labels a sample has.
        tissues: The exceptions, as mappings with "labels" and optionally "mean" and "std", which
            here may be any random parameters. The labels of one tissue share what they draw. Up to
            256 labels may be listed in all.
        key: The key of the label.
        into: The key of the image.
        p: The probability that the step applies to a sample.

    >>> step = T.LabelsToImage(mean=5, std=0, tissues=[{"labels": [2, 3], "mean": 9}])
    >>> rpp3d.Pipeline([step])({"label": np.array([[[0, 1, 2, 3]]], np.uint8)})["image"].tolist()
    [[[5.0, 5.0, 9.0, 9.0]]]
    """

    mean: Random = setting(_READERS["mean"], default=(0.1, 0.9))
    std: Random = setting(_READERS["std"], default=(0.01, 0.1))
    tissues: Sequence[Tissue] | None = setting(
        optional(each(_tissue, _MOST_LISTED)), default=None, kw_only=True
    )
    key: str = setting(text, default="label", kw_only=True)
    into: str = setting(text, default="image", kw_only=True)

    def _check(self) -> None:
        for name, value in (("mean", self.mean), ("std", self.std)):
            if type(value) is not float and (type(value) is not Uniform or value.log):
                raise ArgumentError(
                    f"{name} is {value!r}; expected a number or (low, high). Only those of "
                    "tissues may be other distributions"
                )
        if (count := len(labels := self._listed[:, 0])) > _MOST_LISTED:
            raise ArgumentError(f"tissues has {count} labels; the limit is {_MOST_LISTED}")
        if len(set(labels)) < count:
            raise ArgumentError("tissues names a label twice")

    @functools.cached_property
    def _listed(self) -> Ints:
        """Gives a row for each listed label: the label, and the index of its tissue."""
        tissues: Any = enumerate(self.tissues or ())
        return np.array([(k, n) for n, own in tissues for k in own["labels"]], int).reshape(-1, 2)

    @functools.cached_property
    def _ranges(self) -> Floats:
        return np.array([(lowest(value), highest(value)) for value in (self.mean, self.std)])

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params = {"seed": rng.integers(2**53)}
        for name in ("mean", "std") if self.tissues else ():
            values = (own.get(name, getattr(self, name)) for own in self.tissues or ())
            params[name] = np.concatenate([sample(value, rng, 1) for value in values], 1)
        return params

    def _stage(self, params: StepParams) -> Stage:
        listed = np.empty((len(params["seed"]), len(self._listed), 3))
        if self.tissues:
            listed[..., 0], tissues = self._listed.T
            listed[..., 1], listed[..., 2] = params["mean"][:, tissues], params["std"][:, tissues]
        return paint_label(params["seed"].view(np.uint64), self._ranges, listed)

    def _lower(self) -> PaintOp:
        return PaintOp(key=self.key, into=self.into, stage=self._stage)
