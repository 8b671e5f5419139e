"""Steps that imitate what goes wrong in the spectrum: in MRI's k-space, and in tomography."""

import functools

import numpy as np

from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter.circulant import check_length
from rpp3d.kernels.filter.fourier import SpectrumMask
from rpp3d.kernels.filter.k_space import Ghosts, Movements
from rpp3d.kernels.pointwise.artefact_stages import spikes
from rpp3d.kernels.pointwise.stages import Stage, stencil
from rpp3d.program.domains import FINITE, PROBABILITY, Domain
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.affine import rotation
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    RandomWholeReader,
    highest,
    sample,
    sample_axes,
    sample_whole,
)
from rpp3d.transforms.fields import letter_count, whole
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity


class Spike(Intensity):
    """Adds stripes, as `count` spikes at random places in k-space do.

    Each is a cosine wave whose height is `intensity` times the channel's mean magnitude.

    >>> y = rpp3d.Pipeline([Spike(0.5)], seed=0)(np.full((8, 8, 8), 2.0))
    >>> round(float(y.max()), 4), round(float(y.mean()), 4)
    (3.0, 2.0)
    """

    intensity: Random = setting(RandomReader(FINITE), default=(1, 3))
    count: Random = setting(RandomWholeReader(1, 16), default=1)

    @functools.cached_property
    def _spikes(self) -> Ints:
        return np.arange(round(highest(self.count)))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {
            "intensity": sample(self.intensity, rng, columns),
            "count": sample_whole(self.count, rng, columns),
            "position": rng.uniform(columns, len(self._spikes), 3),
        }

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        sizes = shape[:, None, None]
        periods = np.floor(params["position"] * sizes) % sizes - sizes // 2
        heights = params["intensity"][..., None] * (self._spikes < params["count"][..., None])
        return [spikes(shape, heights, periods)]


class Ghosting(Intensity):
    """Adds faint shifted copies along one of `axes`, as a periodic motion does in MRI.

    Of the n planes of k-space along that axis, those that lie n // `count` apart are multiplied by
    1 − `intensity`. `restore` is the share of k-space about its centre that is spared.

    >>> x = np.array([[[8.0, 0, 0, 0]]])
    >>> (rpp3d.Pipeline([Ghosting(1, 2, axes="W")])(x).round() + 0).tolist()
    [[[4.0, 0.0, -4.0, 0.0]]]
    """

    intensity: Random = setting(RandomReader(FINITE), default=(0.5, 1))
    count: Random = setting(RandomWholeReader(1, 2**16), default=4)
    axes: str = setting(letter_count(1, 3), default=SPATIAL, kw_only=True)
    restore: float = setting(PROBABILITY, default=0, kw_only=True)

    @functools.cached_property
    def _axes(self) -> Ints:
        return np.array([SPATIAL.index(letter) for letter in self.axes])

    def _domains(self) -> dict[str, Domain]:
        return super()._domains() | {"axis": Domain("0, 1 or 2", 0, 2)}

    def _check_grid(self, grid: GridInfo) -> None:
        check_length(grid.shape[:, self._axes].max())

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {
            "axis": self._axes[rng.integers(len(self.axes), columns)],
            "count": sample_whole(self.count, rng, columns),
            "intensity": sample(self.intensity, rng, columns),
        }

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        values = np.stack([params[name] for name in ("axis", "count", "intensity")], -1)
        return [stencil(Ghosts, (self.restore,), values)]


class Motion(Intensity):
    """Blurs and rings as a patient does who moves `count` times during an MRI scan.

    Along `axis`, k-space is cut into `count` + 1 bands, starting from its centre. The first stays.
    Each other comes from a copy that is turned by `degrees` and moved by `shift`, in voxels and
    with the signs of RandomAffine. Zeros come in from outside. Labels do not move.

    >>> x = np.random.default_rng(0).random((9, 9, 9))
    >>> np.allclose(rpp3d.Pipeline([Motion(degrees=0, shift=0)])(x), x)
    True
    """

    degrees: RandomByAxis = setting(RandomByAxisReader(FINITE), default=(-10, 10))
    shift: RandomByAxis = setting(RandomByAxisReader(FINITE), default=(-10, 10))
    count: int = setting(whole(1, 32), default=2)
    axis: str = setting(letter_count(1, 1), default="D", kw_only=True)

    def _check_grid(self, grid: GridInfo) -> None:
        check_length(grid.shape[:, SPATIAL.index(self.axis)].max())

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        both = {"degrees": self.degrees, "shift": self.shift}
        return {k: sample_axes(v, rng, 0.0, True, columns, self.count) for k, v in both.items()}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        free, centre = (shape > 1)[:, None, None], (shape[:, None, None, :, None] - 1) / 2
        degrees = params["degrees"] * (np.roll(free, 1, -1) & np.roll(free, -1, -1))
        linear = rotation(degrees.reshape(-1, 3)).reshape(*degrees.shape, 3)
        offset = centre - linear @ centre + (params["shift"] * free)[..., None]
        maps = np.concatenate([linear, offset], -1).reshape(*degrees.shape[:2], -1)
        return [stencil(Movements, (self.count, SPATIAL.index(self.axis)), maps)]


class Gibbs(Intensity):
    """Rings at edges, as an MRI does whose k-space is cut off.

    It keeps the frequencies within (1 − `alpha`) · n / √2 of the centre, where n is the longest
    side, and always the mean. This calls the FFT of the array's own framework, on its device.

    >>> rpp3d.Pipeline([Gibbs(1)])(np.array([[[3.0, 0, 0]]])).round(4).tolist()
    [[[1.0, 1.0, 1.0]]]
    """

    alpha: Random = setting(RandomReader(PROBABILITY), default=(0, 1))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        values = np.ones((*params["alpha"].shape, 4))
        values[..., 3] = np.floor(2 * ((1 - params["alpha"]) * shape.max(axis=1)[:, None]) ** 2)
        return [stencil(SpectrumMask, ((0, 1, 2),), values)]


class MissingWedge(Intensity):
    """Smears along the beam, as a tomogram does whose tilts leave a wedge of the spectrum out.

    In the plane of the two `axes`, it keeps the frequencies within `angle` degrees of the first,
    and the mean. This calls the FFT of the array's own framework, on the array's device.

    >>> stripes = np.array([[[1.0, 0, 0]]] * 3)
    >>> rpp3d.Pipeline([MissingWedge(60)])(3 * stripes)[0].round(4).tolist()
    [[1.0, 1.0, 1.0]]
    """

    angle: Random = setting(RandomReader(Domain("from 0 to 90", 0, 90)), default=(55, 88))
    axes: str = setting(letter_count(2, 2), default="DW", kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        values, (kept, lost) = np.zeros((*params["angle"].shape, 4)), map(SPATIAL.index, self.axes)
        values[..., kept], values[..., lost] = -(np.tan(np.radians(params["angle"])) ** 2), 1
        values[..., kept] = values[..., kept].clip(-1e20)
        return [stencil(SpectrumMask, (tuple(sorted((kept, lost))),), values)]
