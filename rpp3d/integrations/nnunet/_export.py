"""Takes nnU-Net's logits to labels and probabilities on the grid of the original scan.

Along each axis, nnU-Net either interpolates linearly or takes the nearest slice. Taking slices
commutes with everything that follows, so that is done last, on the labels.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.results import result
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.integrations.nnunet._modules import nnunet
from rpp3d.kernels.warp.argmax import argmax_warp, class_dtype
from rpp3d.kernels.warp.warp import resized
from rpp3d.ops.resample import resize, warp_affine
from rpp3d.optional import need

if TYPE_CHECKING:
    import torch
else:
    torch = need("torch")

Array = NDArray[Any]

_LabelManager = nnunet("utilities.label_handling.label_handling").LabelManager
_separate_axis = nnunet("preprocessing.resampling.default_resampling").determine_do_sep_z_and_axis

_DEFAULT, _TORCH, _NONE = (
    "resample_data_or_seg_to_shape",
    "resample_torch_fornnunet",
    "no_resampling_hack",
)
# Whether a resampler's word for an interpolation means the nearest voxel, or else linear.
_IS_NEAREST = {0: True, 1: False, "nearest-exact": True, "linear": False}
_CONVERSIONS = (
    "apply_inference_nonlin",
    "convert_logits_to_segmentation",
    "convert_probabilities_to_segmentation",
    "revert_cropping_on_probabilities",
)
_SLAB_ELEMENTS = 1 << 26  # of probabilities that are on the device at a time


class Resampling(NamedTuple):
    """How the logits of one case are resized."""

    shape: tuple[int, ...]  # after the linear part
    slices: dict[int, Ints]  # which are then taken along an axis
    is_half: bool  # whether nnU-Net holds the resized logits as float16


class Export:
    """The export that a model's plans ask for. Plans that it cannot follow are refused at once."""

    def __init__(self, plans: Any, configuration: Any, labels: Any) -> None:
        self._plans, self._spacing, self._labels = plans, configuration.spacing, labels
        resampler = configuration.resampling_fn_probabilities
        self._name = resampler.func.__name__
        given = inspect.signature(resampler).parameters
        self._options = {name: parameter.default for name, parameter in given.items()}
        modes = {_DEFAULT: ("order", "order_z"), _TORCH: ("mode", "aniso_axis_mode"), _NONE: ()}
        if self._name not in modes:
            raise _refusal(f"the plans resample probabilities with {self._name}")
        for name in modes[self._name]:
            if self._options[name] not in _IS_NEAREST:
                raise _refusal(
                    f"the plans resample probabilities with {name}={self._options[name]}"
                )
        if self._options.get("is_seg"):
            raise _refusal("the plans resample probabilities as if they were labels")
        self._is_nearest = [_IS_NEAREST[self._options[name]] for name in modes[self._name]]
        for name in _CONVERSIONS:
            if getattr(type(labels), name) is not getattr(_LabelManager, name):
                raise _refusal(f"{type(labels).__name__} has its own {name}")
        if labels.has_regions and labels.inference_nonlin is not torch.sigmoid:
            raise _refusal("the regions have another nonlinearity than a sigmoid")

    def labels(self, logits: torch.Tensor, properties: Mapping[str, Any]) -> Array:
        """The segmentation, on the host and with the axes that the image was read with."""
        how = self._resampling(logits, properties)
        found = self._regions(logits, how) if self._labels.has_regions else _classes(logits, how)
        dtype = np.uint8 if len(self._labels.foreground_labels) < 255 else np.uint16
        whole = np.zeros(properties["shape_before_cropping"], dtype)
        whole[_cropped(properties)] = _sliced(found, how.slices)[0].cpu().numpy()
        return whole.transpose(self._plans.transpose_backward)

    def probabilities(self, logits: torch.Tensor, properties: Mapping[str, Any]) -> Array:
        """The probabilities on the host. They pass through the device a few slices at a time."""
        how = self._resampling(logits, properties)
        whole = np.zeros((len(logits), *properties["shape_before_cropping"]), np.float32)
        if not self._labels.has_regions:
            whole[0] = 1  # what was cropped away is background
        inner = whole[:, *_cropped(properties)]
        scale = np.divide(logits.shape[1:], how.shape)
        in_plane = {axis: index for axis, index in how.slices.items() if axis}
        step = max(_SLAB_ELEMENTS // inner[:, 0].size, 1)
        for first in range(0, inner.shape[1], step):
            part, source = inner[:, first : first + step], logits
            matrix = np.c_[np.diag(scale), (scale - 1) / 2]
            if 0 in how.slices:
                source = _sliced(logits, {0: how.slices[0][first : first + step]})
            else:
                matrix[0, 3] += first * scale[0]
            shape, dtype = (part.shape[1], *how.shape[1:]), None if how.is_half else "float32"
            own = _sliced(warp_affine(source, matrix, shape, border="edge", dtype=dtype), in_plane)
            part[...] = self._labels.apply_inference_nonlin(own).cpu().numpy()
        return whole.transpose(0, *(1 + axis for axis in self._plans.transpose_backward))

    def _regions(self, logits: torch.Tensor, how: Resampling) -> torch.Tensor:
        """Paints the regions in their order. Each holds the voxels whose logit beats zero."""
        pair = logits.new_zeros((2, *logits.shape[1:]))
        labels = logits.new_zeros((1, *how.shape), dtype=torch.int16)
        for own, label in zip(logits, self._labels.regions_class_order, strict=True):
            pair[1] = own
            labels.masked_fill_(_classes(pair, how).view(torch.bool), label)
        return labels

    def _resampling(self, logits: torch.Tensor, properties: Mapping[str, Any]) -> Resampling:
        old = tuple(logits.shape[1:])
        new = tuple(map(int, properties["shape_after_cropping_and_before_resampling"]))
        is_half = logits.dtype == torch.float16 and self._name == _DEFAULT
        if self._name == _NONE:
            return Resampling(old, {}, is_half)
        spacing = [properties["spacing"][axis] for axis in self._plans.transpose_forward]
        current = [*spacing[: 3 - len(self._spacing)], *self._spacing]  # 2d keeps the slices
        is_separate, thick = _separate_axis(
            self._options["force_separate_z"],
            current,
            spacing,
            self._options["separate_z_anisotropy_threshold"],
        )
        is_nearest = [self._is_nearest[bool(is_separate and axis == thick)] for axis in range(3)]
        if self._name == _TORCH and not is_separate:  # which then leaves out its mode
            is_nearest = [False] * 3
        slices = {
            axis: self._nearest(old[axis], new[axis])
            for axis in range(3)
            if is_nearest[axis] and old[axis] != new[axis]
        }
        shape = tuple((old if axis in slices else new)[axis] for axis in range(3))
        return Resampling(shape, slices, is_half)

    def _nearest(self, old: int, new: int) -> Ints:
        """The old slice that each new one takes. Ties are rounded just as nnU-Net rounds them."""
        if self._name == _TORCH:
            index = resize(np.arange(old)[None, None], (1, 1, new), interpolation="nearest")
        else:
            centres = old / new * (np.arange(new) + 0.5) - 0.5
            index = np.floor(centres + 0.5).clip(0, old - 1)
        return np.array(index, np.int64).ravel()


def _classes(logits: torch.Tensor, how: Resampling) -> torch.Tensor:
    src = as_batch(logits, "NCDHW", "logits")
    dst = result(src, None, np.array([(1, *how.shape)]), class_dtype(len(logits)))
    warp = argmax_warp(dst.spec, src.spec, "linear", False, how.is_half)
    warp.run(src, dst, resized(dst.spec, src.spec, False))
    classes: torch.Tensor = dst.value
    return classes


def _sliced(sample: torch.Tensor, slices: Mapping[int, Ints]) -> torch.Tensor:
    for axis, index in slices.items():
        sample = sample.index_select(1 + axis, torch.as_tensor(index, device=sample.device))
    return sample


def _cropped(properties: Mapping[str, Sequence[Any]]) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in properties["bbox_used_for_cropping"])


def _refusal(reason: str) -> ArgumentError:
    return ArgumentError(f"{reason}, which rpp3d cannot export; use nnU-Net's own predictor")
