"""The steps of a pipeline. Each draws its parameters and lowers to an op, and touches no voxel."""

from rpp3d.ops.foreground import find_foreground
from rpp3d.transforms.affine import RandomAffine, RandomElastic, RandomFlip, RandomRot90
from rpp3d.transforms.boxes import CenterCrop, Pad, RandomCrop, Resample, Resize
from rpp3d.transforms.content import CropToContent
from rpp3d.transforms.control import Compose, Join, Lambda, OneOf
from rpp3d.transforms.distributions import Choice, Normal, Split, Uniform
from rpp3d.transforms.filters import GaussianBlur, LowResolution
from rpp3d.transforms.intensity import (
    BiasField,
    Brightness,
    Clip,
    Contrast,
    Cutout,
    Gamma,
    GaussianNoise,
    Normalize,
    Rescale,
    RicianNoise,
    Shift,
)
from rpp3d.transforms.labels import DeepSupervision, MaskImage, Regions, RemapLabels
from rpp3d.transforms.own import Apply, Pointwise
from rpp3d.transforms.reorient import Reorient

__all__ = [
    "Apply",
    "BiasField",
    "Brightness",
    "CenterCrop",
    "Choice",
    "Clip",
    "Compose",
    "Contrast",
    "CropToContent",
    "Cutout",
    "DeepSupervision",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Join",
    "Lambda",
    "LowResolution",
    "MaskImage",
    "Normal",
    "Normalize",
    "OneOf",
    "Pad",
    "Pointwise",
    "RandomAffine",
    "RandomCrop",
    "RandomElastic",
    "RandomFlip",
    "RandomRot90",
    "Regions",
    "RemapLabels",
    "Reorient",
    "Resample",
    "Rescale",
    "Resize",
    "RicianNoise",
    "Shift",
    "Split",
    "Uniform",
    "find_foreground",
]
