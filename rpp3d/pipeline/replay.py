"""Refuses recorded values that the steps could never run with."""

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.pipeline.sampler import DrawnBatch, Node
from rpp3d.transforms.boxes import RandomCrop
from rpp3d.transforms.fields import FINITE, FRACTION, NOT_NEGATIVE, POSITIVE
from rpp3d.transforms.step import GridInfo, StepParams

_DOMAINS = {
    ("Gamma", "exponent"): POSITIVE,
    ("GaussianBlur", "sigma"): NOT_NEGATIVE,
    ("GaussianNoise", "std"): NOT_NEGATIVE,
    ("LowResolution", "scale"): FRACTION,
    ("Normalize", "std"): POSITIVE,
    ("RandomAffine", "scale"): POSITIVE,
    ("RicianNoise", "std"): NOT_NEGATIVE,
}


def check_values(nodes: tuple[Node, ...], trace: DrawnBatch) -> None:
    """A value may lie outside the step's own range, so that a draw can be edited."""
    for node, drawn, grid in zip(nodes, trace.drawn, trace.grids, strict=False):
        if drawn and len(drawn["on"]) and (fault := _fault(node, drawn, grid)):
            raise ArgumentError(f"{node.name}: the draw's {fault}")


def _fault(node: Node, drawn: StepParams, grid: GridInfo) -> str | None:
    if node.is_certain and not drawn["on"].all():
        return "on leaves out a sample, and this step applies to all"
    for name, values in drawn.items():
        if values.dtype.kind == "f" and values.size:
            domain = _DOMAINS.get((node.name, name), FINITE)
            if (wrong := values[(values < domain.low) | (values > domain.high)]).size:
                return f"{name} holds {wrong[0]}; it must be {domain.name}"
    if isinstance(node.step, RandomCrop):
        start, room = drawn["start"], grid.shape - node.step.size
        if (
            outside := ((start < np.minimum(room, 0)) | (start > np.maximum(room, 0))).any(1)
        ).any():
            sample = int(outside.argmax())
            return (
                f"start is {start[sample].tolist()} for sample {sample}, which puts a crop of "
                f"{node.step.size} outside its volume"
            )
    return None
