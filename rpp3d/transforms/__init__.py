"""`rpp3d.transforms` holds the steps of a pipeline, such as `RandomFlip`, `Gamma` and `Spike`.

A step describes one change, and a `rpp3d.Pipeline` runs a list of steps on a batch. Steps check
their arguments when they are made, and cannot be changed afterwards; `dataclasses.replace` makes a
copy with other arguments.

>>> from rpp3d import transforms as T
>>> pipe = rpp3d.Pipeline([T.RandomFlip("W", p=1), T.Shift(10)])
>>> pipe(np.array([[[1, 2, 3]]], np.float32)).tolist()
[[[13.0, 12.0, 11.0]]]

The axes of a volume are called D, H and W. A size is one number for all three, or three numbers in
that order. Spatial steps move all the volumes of a sample alike, intensity steps change its images,
and label steps change its labels.

## Random parameters

An argument that is described as random takes any of these forms, and each sample draws its own
value:

| form | value |
|---|---|
| `0.5` | always that number |
| `(0.7, 1.5)` | uniform between the two ends |
| `Uniform`, `Normal`, `Choice` or `Split` | from that distribution |
| `{"D": 0, "H": (1, 2)}` | for an argument that is random by axis: each axis has its own form |

Nothing changes along an axis that a mapping leaves out, unless the step says otherwise. Where an
argument is a whole number, such as a count, each whole number of a range is equally likely, and
both ends are included.

## Probabilities, channels and keys

Most steps take `p`, and every intensity step takes all four of these arguments:

- `p` is the probability that the step applies to a sample.
- `p_channel` is the probability that it then applies to each channel of that sample.
- `per_channel=True` draws the random parameters for each channel, instead of once for the sample.
- `keys` names the image to change, or a list of images. By default the step changes all images.

Statistics, such as a mean or a range, are always those of one channel of one sample.

The channels of several images are counted in the order of `keys`, or else in the alphabetical order
of the images' names. A list with a value for each channel gives a warning if that is not the order
in the batch. To be explicit, give `keys`, or make one image with `Join`.

## Border and fill

A spatial step that reads outside the volume finds there what `border` says. The names are those of
`numpy.pad`: "constant", "edge", "reflect", "symmetric" and "wrap".

With "constant", the value is `fill`. That is one number for all roles, or a mapping such as
`{"image": -1000, "label": -1}`, in which a role that is left out gets 0. The fill "minimum" is the
lowest value of each channel of each sample, and 0 for labels. Consecutive spatial steps run as one
resampling, so it is the lowest value before all of them.

The volume's dtype must be able to hold the fill, with one exception. An unsigned or bool label may
have a negative fill, and is then held in a wider signed type so that `MaskImage` and `RemapLabels`
see it. The label comes out in its own dtype, with 0 for whatever is still negative.

>>> steps = [T.Pad((0, 0, 1), fill={"label": -1}), T.RemapLabels({-1: 255})]
>>> rpp3d.Pipeline(steps)({"label": np.array([[[1, 2]]], np.uint8)})["label"].tolist()
[[[255, 1, 2, 255]]]
"""

from rpp3d.ops.foreground import find_foreground
from rpp3d.transforms.affine import RandomAffine, RandomElastic
from rpp3d.transforms.boxes import CenterCrop, Pad, RandomCrop
from rpp3d.transforms.content import CropToContent
from rpp3d.transforms.control import Compose, Join, Lambda, OneOf
from rpp3d.transforms.curves import HistogramShift
from rpp3d.transforms.cutout import Cutout
from rpp3d.transforms.distributions import Choice, Normal, Split, Uniform
from rpp3d.transforms.filters import GaussianBlur, LowResolution, Median, Sharpen
from rpp3d.transforms.flips import RandomFlip, RandomRot90, RandomTranspose
from rpp3d.transforms.intensity import (
    BiasField,
    Brightness,
    Contrast,
    Gamma,
    GaussianNoise,
    PoissonNoise,
    RicianNoise,
    Shift,
)
from rpp3d.transforms.k_space import Ghosting, Gibbs, MissingWedge, Motion, Spike
from rpp3d.transforms.labels import DeepSupervision, MaskImage, OneHot, Regions, RemapLabels
from rpp3d.transforms.local import Local
from rpp3d.transforms.masks import DropComponent, RandomMorphology
from rpp3d.transforms.mixing import CutMix, MixUp
from rpp3d.transforms.normalizing import Clip, Normalize, Rescale
from rpp3d.transforms.own import Apply, Pointwise
from rpp3d.transforms.reorient import Reorient
from rpp3d.transforms.resizing import Resample, Resize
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
