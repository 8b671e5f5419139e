"""Turns a MONAI Compose into a Pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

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


class MonaiCompose(Protocol):
    """Stands for `monai.transforms.Compose`, so that checking types needs no MONAI."""

    @property
    def transforms(self) -> Sequence[object]: ...


def convert(compose: MonaiCompose, *, seed: int | None = None) -> ConvertedPipeline:
    """Gives the Pipeline that does what a MONAI Compose of dictionary transforms does.

    Its results have MONAI's order of axes, affines and dtypes. Every transform and argument that
    has no faithful equivalent is refused, and one error names them all.

    | the Compose         | the values of a batch's keys                          | the results |
    |---------------------|-------------------------------------------------------|-------------|
    | has `LoadImaged`    | the paths of one sample, where a list is its channels | MetaTensors |
    |                     | Volumes from `io.read`, with `label=True` for labels  | Volumes     |
    |                     | the cases of a `PatchLoader`                          | batches     |
    | has no `LoadImaged` | what the Compose took, or a batch of plain arrays     | the same    |
    |                     | what the Compose took, as a `PatchLoader`'s cases     | batches     |

    A call makes one patch. The pipeline's `num_samples` is the number that the Compose would make,
    so pass that to the loader as `patches_per_case`. The pipeline pickles, but cannot be saved as a
    pipeline file.

    Results record no `applied_operations`, so use `draw`, `apply` and `invert` in place of
    `Invertd`. Pass `invert` logits under the image's key, and classes under the label's. If the
    Compose loads files, a Volume comes back with the axes of `io.read`, and anything else with
    those of `LoadImaged`.

    Args:
        compose: The Compose. All its spatial transforms must name all keys that hold volumes.
        seed: An integer that fixes the draws. By default it is the seed of MONAI's
            `set_determinism`, if there is one. The values have MONAI's distributions, but are not
            the numbers that MONAI would draw.

    >>> from monai.transforms import Compose, Flipd
    >>> from rpp3d.integrations.monai import convert
    >>> pipe = convert(Compose([Flipd("image", spatial_axis=2)]))
    >>> pipe({"image": np.array([[[[1, 2, 3]]]], np.float32)})["image"].tolist()
    [[[[3.0, 2.0, 1.0]]]]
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
