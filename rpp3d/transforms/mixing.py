"""Steps that mix the samples of a batch, and so are the only ones whose results depend on it."""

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
    alpha: float = setting(POSITIVE, default=1)

    def _domains(self) -> dict[str, Domain]:
        return {"share": PROBABILITY, "size": NOT_NEGATIVE}

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        """A symmetric beta number follows from Student's t, which Bailey's polar method gives."""
        exponent = np.minimum(-np.log1p(-rng.uniform()) / self.alpha, 700)
        t = np.sqrt(np.expm1(exponent)) * np.cos(2 * np.pi * rng.uniform())
        return {"share": (1 + np.sin(np.arctan(t))) / 2, "order": rng.uniform()}


class MixUp(_Mixing):
    """Replaces each sample x by λ · x + (1 − λ) · partner, where λ follows Beta(`alpha`, `alpha`).

    The partners are a random permutation of the batch, so a sample may draw itself. Images, maps
    and vectors are mixed. A label is taken whole from the sample with the larger share, so that no
    class is invented. With `soft_labels` it is mixed too, into float32: put OneHot first. In a
    Draw, λ is "share" and the partners are `order.argsort()`, for the samples that are "on".

    >>> x = np.array([0.0, 10]).reshape(2, 1, 1, 1, 1)
    >>> pipe = rpp3d.Pipeline([MixUp(0.4)], seed=0)
    >>> _, drawn = (draw := pipe.draw(x)).steps[0]
    >>> share, partner = drawn["share"], x.ravel()[drawn["order"].argsort()]
    >>> np.allclose(pipe.apply(draw, x).ravel(), share * x.ravel() + (1 - share) * partner)
    True
    """

    soft_labels: bool = setting(flag, default=False, kw_only=True)

    def _partners_share(self, params: StepParams, is_whole: bool) -> Stage:
        share = np.where(params["on"], params["share"], 1)[:, None]
        return stages.scale_shift(0, share < 0.5 if is_whole else 1 - share)

    def _lower(self) -> MixOp:
        return MixOp(share=self._partners_share, is_whole=False, soft_labels=self.soft_labels)


class CutMix(_Mixing):
    """Replaces a box in all volumes of each sample by the same box of a partner.

    The box starts at a random voxel. Its sides are √(1 − λ) of the volume's, rounded up and cut at
    the faces. λ and the partners are drawn as by MixUp.

    >>> x = np.arange(4).reshape(4, 1, 1, 1, 1) * np.ones((8, 8, 8), int)
    >>> out = rpp3d.Pipeline([CutMix()], seed=0)({"image": x, "label": x})
    >>> bool((out["image"] == out["label"]).all()), bool((out["image"] != x).any())
    (True, True)
    """

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params, start = super()._draw(rng, grid), rng.integers(grid.shape, 3)
        sides = np.ceil(grid.shape * np.sqrt(1 - params["share"][:, None])).astype(np.int64)
        return params | {"start": start, "size": np.minimum(sides, grid.shape - start)}

    def _partners_share(self, params: StepParams, is_whole: bool) -> Stage:
        return stages.cutout(params["start"][:, None, None], params["size"][:, None, None], 0, True)

    def _lower(self) -> MixOp:
        return MixOp(share=self._partners_share, is_whole=True)
