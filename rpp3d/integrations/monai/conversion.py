"""Turns a MONAI Compose into a Pipeline."""

from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.integrations.monai import (
    aimed_crops,
    corruptions,
    crops,
    intensity,
    labels,
    spatial,
    utility,
)
from rpp3d.integrations.monai.converted import ConvertedPipeline, Intake
from rpp3d.integrations.monai.table import Recipe
from rpp3d.optional import need

# Importing these fills the table.
ENTRY_MODULES = aimed_crops, corruptions, crops, intensity, labels, spatial, utility


def convert(compose: Any, *, seed: int | None = None) -> ConvertedPipeline:
    """The Pipeline that does what a MONAI Compose of dictionary transforms does.

    Its results have MONAI's order of axes. If the Compose loads files, the pipeline takes paths and
    what `io.read` and the loader give, and otherwise what the Compose took. All transforms and
    arguments that have no faithful equivalent are refused, by name, in one error.
    Without a `seed`, the pipeline has that of MONAI's `set_determinism`, if there is one.

    >>> from monai.transforms import Compose, Flipd
    >>> pipe = convert(Compose([Flipd("image", spatial_axis=2)]))
    >>> pipe({"image": np.array([[[[1, 2, 3]]]])})["image"].tolist()
    [[[[3, 2, 1]]]]
    """
    if not isinstance(compose, need("monai.transforms").Compose):
        raise ArgumentTypeError(
            f"compose is a {type(compose).__name__}; expected a monai.transforms.Compose"
        )
    survey = Recipe()
    survey.steps(compose)
    roles = survey.found_roles()
    given = {key: role for key, role in roles.items() if key not in survey.origins}
    recipe = Recipe(roles, () if survey.loads else given)
    steps = recipe.steps(compose)
    if refusals := dict.fromkeys(survey.refusals + recipe.refusals):
        raise ArgumentError("the Compose cannot be converted:\n  " + "\n  ".join(refusals))
    pipeline = ConvertedPipeline(
        [*recipe.loads, *steps],
        seed=need("monai.utils").get_seed() if seed is None else seed,
        roles={"image": None, "label": None} | given if given else {},
        dtype={key: name for key, name in recipe.dtypes.items() if key in recipe.volumes} or None,
        label_interpolation="nearest",
    )
    pipeline.num_samples = recipe.num_samples
    pipeline._intake = Intake(bool(recipe.loads), recipe.channel_dims, recipe.device)
    return pipeline
