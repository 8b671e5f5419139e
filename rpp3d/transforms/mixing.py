"""Steps that mix the samples of a batch, and so are the only ones whose results depend on it."""

from __future__ import annotations

import numpy as np

from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import NOT_NEGATIVE, POSITIVE, PROBABILITY, Domain
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.mix_op import MixOp
from rpp3d.transforms.fields import flag
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Occasional


class _Mixing(Occasional, internal=True):
    """A step that draws a share and a partner for each sample."""

    alpha: float = setting(POSITIVE, default=1)

    def _domains(self) -> dict[str, Domain]:
        return {"share": PROBABILITY, "size": NOT_NEGATIVE}

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        """A symmetric beta number follows from Student's t, which Bailey's polar method gives."""
        exponent = np.minimum(-np.log1p(-rng.uniform()) / self.alpha, 700)
        t = np.sqrt(np.expm1(exponent)) * np.cos(2 * np.pi * rng.uniform())
        return {"share": (1 + np.sin(np.arctan(t))) / 2, "order": rng.uniform()}


class MixUp(_Mixing):
    """Blends each sample with a partner from its batch.

    Images, maps and vectors become λ · own + (1 − λ) · partner's, where λ follows the distribution
    Beta(`alpha`, `alpha`). The partners are a random permutation of the batch, so a sample may get
    itself.

    In the step's entry of a Draw, λ is "share" and the partners are `order.argsort()`. Both hold
    only for the samples that are "on".

    Args:
        alpha: The parameter of the distribution. A small one keeps most samples nearly pure.
        soft_labels: Whether labels are blended too, into float32. Put `OneHot` first, or the
            numbers of classes would be averaged. By default a label is taken whole from the sample
            with the larger share, so that no class is invented.
        p: The probability that the step applies to a sample.

    >>> x = np.array([0, 100, 200], np.float32).reshape(3, 1, 1, 1, 1)
    >>> rpp3d.Pipeline([T.MixUp()], seed=0)(x).round().ravel().tolist()
    [197.0, 24.0, 130.0]
    """

    soft_labels: bool = setting(flag, default=False, kw_only=True)

    def _partners_share(self, params: StepParams, is_whole: bool) -> Stage:
        share = np.where(params["on"], params["share"], 1)[:, None]
        return stages.scale_shift(0, share < 0.5 if is_whole else 1 - share)

    def _lower(self) -> MixOp:
        return MixOp(share=self._partners_share, is_whole=False, soft_labels=self.soft_labels)


class CutMix(_Mixing):
    """Replaces a box in each sample by the same box of a partner from its batch.

    The box is the same in all volumes, labels included. It starts at a random voxel. Its sides are
    √(1 − λ) of the volume's, rounded up and cut off at the volume's faces. λ and the partners are
    drawn as by `MixUp`.

    Args:
        alpha: The parameter of the distribution Beta(`alpha`, `alpha`), which λ follows.
        p: The probability that the step applies to a sample.

    >>> x = np.array([[1] * 6, [2] * 6], np.float32).reshape(2, 1, 1, 1, 6)
    >>> rpp3d.Pipeline([T.CutMix()], seed=6)(x).reshape(2, 6).tolist()
    [[1.0, 2.0, 2.0, 2.0, 1.0, 1.0], [2.0, 1.0, 1.0, 2.0, 2.0, 2.0]]
    """

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params, start = super()._draw(rng, grid), rng.integers(grid.shape, 3)
        sides = np.ceil(grid.shape * np.sqrt(1 - params["share"][:, None])).astype(np.int64)
        return params | {"start": start, "size": np.minimum(sides, grid.shape - start)}

    def _partners_share(self, params: StepParams, is_whole: bool) -> Stage:
        return stages.cutout(params["start"][:, None, None], params["size"][:, None, None], 0, True)

    def _lower(self) -> MixOp:
        return MixOp(share=self._partners_share, is_whole=True)
