"""What the integrations ask of their callers."""

import importlib
from typing import Any

from rpp3d.errors import ArgumentTypeError, Error
from rpp3d.pipeline.pipeline import Pipeline


class _MissingError(Error, ImportError):
    """An optional package cannot be imported."""


def need(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _MissingError(f"{module} is needed ({error}): pip install {package}") from error


def read_pipeline(pipeline: Any) -> Pipeline:
    if not isinstance(pipeline, Pipeline):
        raise ArgumentTypeError(
            f"pipeline is a {type(pipeline).__name__}; pass rpp3d.Pipeline(steps) or a preset"
        )
    return pipeline
