"""Where a foreground crop gets its locations."""

from collections.abc import Mapping
from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import host_array
from rpp3d.ops.foreground import foreground_of
from rpp3d.pipeline.inputs import Inputs
from rpp3d.pipeline.sampler import Foreground
from rpp3d.transforms.step import Locations


def foreground_source(inputs: Inputs, locations: Any) -> Foreground:
    if locations is None:
        return lambda sample, components: _search(inputs, sample, components)
    if isinstance(locations, Mapping) and inputs.count == 1:
        locations = [locations]
    if not isinstance(locations, list | tuple) or len(locations) != inputs.count:
        raise ArgumentError(
            f"locations must be a list with an entry for each of {inputs.count} samples, as "
            "transforms.find_foreground gives"
        )
    return lambda sample, components: _checked(locations[sample], sample)


def _search(inputs: Inputs, sample: int, components: int | None) -> Locations:
    labels = [key for key, role in inputs.roles.items() if role == "label"]
    if not labels:
        raise ArgumentError("a foreground crop needs a label in the batch, or locations=")
    return foreground_of(
        inputs.batches["label" if "label" in labels else min(labels)], sample, components
    )


def _checked(classes: Any, sample: int) -> Locations:
    given = classes if isinstance(classes, Mapping) else {1: classes}
    # A region's key is a tuple of labels, and must sort beside a single label's.
    checked = {
        k if isinstance(k, tuple) else (k,): host_array(v, "locations") for k, v in given.items()
    }
    for key, voxels in checked.items():
        if voxels.size and (voxels.shape[1:] not in ((3,), (6,)) or voxels.dtype.kind not in "iu"):
            raise ArgumentError(
                f"locations[{sample}] has {voxels.dtype} of shape {voxels.shape} for class {key}; "
                "expected (K,3) integer voxels or (K,6) boxes"
            )
    try:
        sorted(checked)
    except TypeError:
        raise ArgumentError(
            f"locations[{sample}] has the keys {list(given)}; expected labels or tuples of labels"
        ) from None
    return checked
