"""Runs a MONAI Compose and its converted pipeline on the same sample."""

import numpy as np

from support import needs


def transforms():
    return needs.module("monai.transforms")


def convert(*steps):
    """The pipeline for a Compose of these transforms."""
    compose = transforms().Compose(steps)
    return needs.module("rpp3d.integrations.monai").convert(compose)


def as_arrays(sample):
    return {key: np.asarray(value) for key, value in sample.items() if hasattr(value, "shape")}
