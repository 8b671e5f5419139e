"""The steps of a pipeline. Each draws its parameters and names an op, and touches no voxel."""

from rpp3d.ops.foreground import find_foreground
from rpp3d.transforms.affine import RandomAffine, RandomElastic, RandomFlip, RandomRot90
from rpp3d.transforms.boxes import CenterCrop, Pad, RandomCrop, Resample, Resize
from rpp3d.transforms.control import Lambda, OneOf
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
    RicianNoise,
    Shift,
)
from rpp3d.transforms.labels import DeepSupervision, MaskImage, Regions, RemapLabels

__all__ = [
    "BiasField",
    "Brightness",
    "CenterCrop",
    "Choice",
    "Clip",
    "Contrast",
    "Cutout",
    "DeepSupervision",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Lambda",
    "LowResolution",
    "MaskImage",
    "Normal",
    "Normalize",
    "OneOf",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomElastic",
    "RandomFlip",
    "RandomRot90",
    "Regions",
    "RemapLabels",
    "Resample",
    "Resize",
    "RicianNoise",
    "Shift",
    "Split",
    "Uniform",
    "find_foreground",
]
