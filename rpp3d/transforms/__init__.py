"""The steps of a pipeline. Each draws its parameters and lowers to an op, and touches no voxel."""

from rpp3d.ops.foreground import find_foreground
from rpp3d.transforms.affine import (
    RandomAffine,
    RandomElastic,
    RandomFlip,
    RandomRot90,
    RandomTranspose,
)
from rpp3d.transforms.boxes import CenterCrop, Pad, RandomCrop, Resample, Resize
from rpp3d.transforms.content import CropToContent
from rpp3d.transforms.control import Compose, Join, Lambda, OneOf
from rpp3d.transforms.curves import HistogramShift
from rpp3d.transforms.cutout import Cutout
from rpp3d.transforms.distributions import Choice, Normal, Split, Uniform
from rpp3d.transforms.filters import GaussianBlur, LowResolution, Median, Sharpen
from rpp3d.transforms.intensity import (
    BiasField,
    Brightness,
    Clip,
    Contrast,
    Gamma,
    GaussianNoise,
    Normalize,
    PoissonNoise,
    Rescale,
    RicianNoise,
    Shift,
)
from rpp3d.transforms.k_space import Ghosting, Gibbs, MissingWedge, Motion, Spike
from rpp3d.transforms.labels import DeepSupervision, MaskImage, OneHot, Regions, RemapLabels
from rpp3d.transforms.local import Local
from rpp3d.transforms.masks import DropComponent, RandomMorphology
from rpp3d.transforms.mixing import CutMix, MixUp
from rpp3d.transforms.own import Apply, Pointwise
from rpp3d.transforms.reorient import Reorient
from rpp3d.transforms.sections import SliceDefects, SliceShift
from rpp3d.transforms.synthesis import LabelsToImage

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
    "CutMix",
    "Cutout",
    "DeepSupervision",
    "DropComponent",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Ghosting",
    "Gibbs",
    "HistogramShift",
    "Join",
    "LabelsToImage",
    "Lambda",
    "Local",
    "LowResolution",
    "MaskImage",
    "Median",
    "MissingWedge",
    "MixUp",
    "Motion",
    "Normal",
    "Normalize",
    "OneHot",
    "OneOf",
    "Pad",
    "Pointwise",
    "PoissonNoise",
    "RandomAffine",
    "RandomCrop",
    "RandomElastic",
    "RandomFlip",
    "RandomMorphology",
    "RandomRot90",
    "RandomTranspose",
    "Regions",
    "RemapLabels",
    "Reorient",
    "Resample",
    "Rescale",
    "Resize",
    "RicianNoise",
    "Sharpen",
    "Shift",
    "SliceDefects",
    "SliceShift",
    "Spike",
    "Split",
    "Uniform",
    "find_foreground",
]
