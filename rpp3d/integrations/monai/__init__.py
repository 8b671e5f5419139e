"""MONAI's recipes as pipelines, and a pipeline as one of MONAI's dictionary transforms."""

from rpp3d.integrations.monai.augmentd import Augmentd
from rpp3d.integrations.monai.conversion import convert

__all__ = ["Augmentd", "convert"]
