"""Turns a MONAI Compose into a Pipeline."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.integrations.monai.table import Recipe
from rpp3d.optional import need
from rpp3d.pipeline.pipeline import Pipeline

for _found in pkgutil.iter_modules([str(Path(__file__).parent)]):  # which fills the table
    importlib.import_module(f"{__package__}.{_found.name}")


def convert(compose: Any) -> Pipeline:
    """The Pipeline that does what a MONAI Compose of dictionary transforms does."""
    if not isinstance(compose, need("monai.transforms").Compose):
        raise ArgumentTypeError(
            f"compose is a {type(compose).__name__}; expected a monai.transforms.Compose"
        )
    survey = Recipe()
    survey.steps(compose)
    roles = survey.found_roles()
    given = [key for key in roles if key not in survey.origins]
    recipe = Recipe(roles, () if survey.loads else given)
    steps = recipe.steps(compose)
    if refusals := dict.fromkeys(survey.refusals + recipe.refusals):
        raise ArgumentError("the Compose cannot be converted:\n  " + "\n  ".join(refusals))
    return Pipeline(steps, roles={"image": None, "label": None} | {k: roles[k] for k in given})
