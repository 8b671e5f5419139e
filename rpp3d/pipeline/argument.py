"""A pipeline as an argument of the loader or of an integration."""

from typing import Any

from rpp3d.errors import ArgumentTypeError
from rpp3d.pipeline.pipeline import Pipeline


def read_pipeline(pipeline: Any) -> Pipeline:
    if not isinstance(pipeline, Pipeline):
        raise ArgumentTypeError(
            f"pipeline is a {type(pipeline).__name__}; pass rpp3d.Pipeline(steps) or a preset"
        )
    return pipeline
