"""Steps that imitate what goes wrong in the spectrum: in MRI's k-space, and in tomography."""

from __future__ import annotations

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
    """Adds stripes, as spikes at random places in an MRI's k-space do.

    Each spike adds a cosine wave of a random frequency, whose height is intensity · mean(|x|). This
    follows TorchIO 2, which scales by the spectrum's largest magnitude instead. The two are the
    same unless x has negative values.

    Args:
        intensity: The random height of the waves, relative to the channel's mean magnitude.
        count: The random number of spikes, from 1 to 16.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> y = rpp3d.Pipeline([T.Spike(0.5)], seed=3)(np.full((1, 1, 8), 10, np.float32))
    >>> y.round().tolist()
    [[[15.0, 10.0, 5.0, 10.0, 15.0, 10.0, 5.0, 10.0]]]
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
    """Adds faint shifted copies of an image, as breathing or a pulse does in MRI.

    Of the n planes of k-space along one axis, those that lie n // `count` apart are multiplied by 1
    − `intensity`, as in TorchIO 2.

    Args:
        intensity: The random strength of the ghosts.
        count: The random number of planes that are weakened.
        axes: The letters of the axes, of which one is drawn.
        restore: The share of k-space around its centre that is spared.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[8, 0, 0, 0, 0, 0, 0, 0]]], np.float32)
    >>> rpp3d.Pipeline([T.Ghosting(0.5, 4, axes="W")])(x).round().astype(int).tolist()
    [[[6, 0, 0, 0, -2, 0, 0, 0]]]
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
    """Blurs an image and makes it ring, as a patient's movements do during an MRI scan.

    Along `axis`, the unshifted spectrum is cut into `count` + 1 bands, as in TorchIO 2. The first
    band stays. Each other band comes from a copy of the image that is rotated and shifted, with
    zeros coming in from outside. Labels do not move.

    The copies move rigidly in voxels, and the spacing plays no part. TorchIO 2 rotates coordinates
    that run from −1 to 1, which is the same for a cube.

    Args:
        degrees, shift: Each copy's angles, and its shift in voxels, with the signs of
            `RandomAffine`. Both are random by axis. Given one range, each axis draws its own value.
        count: The number of movements, from 1 to 32. A band has at least one frequency, so a short
            axis shows only the first movements.
        axis: The letter of the axis. One of a single voxel shows no motion, so give a 2-D slice
            "H".
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 0, 0, 8, 0, 0, 0, 0]]], np.float32)
    >>> step = T.Motion(degrees=0, shift=2, count=1, axis="W")
    >>> rpp3d.Pipeline([step])(x).round().astype(int).tolist()
    [[[0, 4, 0, 4, 0, 0, 0, 0]]]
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
    """Makes edges ring, as they do in an MRI whose k-space is cut off.

    As in MONAI, it keeps the frequencies within (1 − `alpha`) · n / √2 of the centre of k-space,
    where n is the longest side. It always keeps the mean. The step calls the FFT of the array's own
    framework, on the array's device.

    Args:
        alpha: The random strength, from 0 to 1. At 1 only the mean is left.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 0, 0, 0, 0, 0, 20, 20, 20, 20, 20, 20]]], np.float32)
    >>> rpp3d.Pipeline([T.Gibbs(0.6)])(x).round().astype(int).tolist()
    [[[5, -1, -1, -1, -1, 5, 15, 21, 21, 21, 21, 15]]]
    """

    alpha: Random = setting(RandomReader(PROBABILITY), default=(0, 1))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        values = np.ones((*params["alpha"].shape, 4))
        values[..., 3] = np.floor(2 * ((1 - params["alpha"]) * shape.max(axis=1)[:, None]) ** 2)
        return [stencil(SpectrumMask, ((0, 1, 2),), values)]


class MissingWedge(Intensity):
    """Smears an image along the beam, as the limited tilt angles of a tomogram do.

    In the plane of `axes`, it keeps the frequencies within `angle` degrees of the first axis. It
    always keeps the mean. The step calls the FFT of the array's own framework, on the array's
    device.

    This follows MemBrain-seg. That goes on with a z-score under a window, which here is
    `Local(Compose([MissingWedge(), Normalize()]))`.

    Args:
        angle: The random largest tilt, from 0 to 90 degrees.
        axes: Two of the letters D, H and W. The wedge that is lost lies around the second.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.zeros((3, 1, 3), np.float32)
    >>> x[1, 0, 1] = 9  # one bright voxel, which leaks along W
    >>> rpp3d.Pipeline([T.MissingWedge(60)])(x)[:, 0].round().astype(int).tolist()
    [[1, -2, 1], [1, 7, 1], [1, -2, 1]]
    """

    angle: Random = setting(RandomReader(Domain("from 0 to 90", 0, 90)), default=(55, 88))
    axes: str = setting(letter_count(2, 2), default="DW", kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        values, (kept, lost) = np.zeros((*params["angle"].shape, 4)), map(SPATIAL.index, self.axes)
        values[..., kept], values[..., lost] = -(np.tan(np.radians(params["angle"])) ** 2), 1
        values[..., kept] = values[..., kept].clip(-1e20)
        return [stencil(SpectrumMask, (tuple(sorted((kept, lost))),), values)]
