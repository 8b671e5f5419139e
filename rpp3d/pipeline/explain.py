"""A plan in words."""

import math
from collections.abc import Iterable, Iterator

from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.kernels.filter.blur import FUSED_RADII
from rpp3d.pipeline.inputs import Inputs
from rpp3d.pipeline.label_steps import holding
from rpp3d.pipeline.maps import label_swaps
from rpp3d.pipeline.plan import FILTER, Group, kinds
from rpp3d.pipeline.run import final_dtype
from rpp3d.pipeline.sampler import DrawnBatch, Node
from rpp3d.transforms.control import Lambda
from rpp3d.transforms.distributions import highest
from rpp3d.transforms.filters import GaussianBlur
from rpp3d.transforms.labels import MaskImage, Regions, RemapLabels


def explain(
    plan: list[Group | int],
    nodes: tuple[Node, ...],
    inputs: Inputs,
    trace: DrawnBatch,
    dtype: DType | None,
) -> str:
    lines = []
    for key, role in inputs.roles.items():
        passes = list(_passes(plan, nodes, key, role, trace))
        given = inputs.batches[key].spec.dtype
        final = final_dtype(given, nodes, dtype) if role == "image" else given
        if _left_as(plan, nodes, role, given, final) != final:
            passes.append(f"convert to {final}")
        lines.append(f"{key} ({role}): at most {len(passes)} pass{'es' * (len(passes) != 1)}")
        lines += [f"  {number}. {text}" for number, text in enumerate(passes, 1)]
    return "\n".join(lines)


def _left_as(
    plan: list[Group | int], nodes: tuple[Node, ...], role: str, given: DType, final: DType
) -> DType:
    """The dtype that the steps leave a volume in, where that may not be the final one."""
    items = [item if isinstance(item, Group) else nodes[item].step for item in plan]
    if role == "label" and not any(isinstance(item, Regions) for item in items):
        values = [item.map.fills[role] for item in items if isinstance(item, Group) and item.map]
        values += [new for s in items if isinstance(s, RemapLabels) for _, new in s.mapping]  # type: ignore[misc]
        return holding(given, min(values, default=0))
    writers = [item for item in items if isinstance(item, Group | Lambda)]
    if role != "image" or not writers:
        return given
    last = writers[-1]
    is_direct = isinstance(last, Group) and last.writes_once
    return final if is_direct else arithmetic_type(given)


def _passes(
    plan: list[Group | int], nodes: tuple[Node, ...], key: str, role: str, trace: DrawnBatch
) -> Iterator[str]:
    for item in plan:
        if isinstance(item, Group):
            one = item.map
            shape = (
                trace.grids[one.steps[-1] + 1 if one else item.intensity[0]]
                .shape.max(axis=0)
                .tolist()
            )
            size = "×".join(map(str, shape))
            if math.prod(shape) > trace.grids[-1].shape.prod(axis=1).max():
                size += ", the whole volume before it is cut down"
            texts = _image_passes(item) if role == "image" else [_map(item, role)] if one else []
            yield from (f"{text} [{size}]" for text in texts)
            if role == "label" and one and label_swaps(one.steps, nodes):
                yield "swap labels"
            continue
        step = nodes[item].step
        if isinstance(step, Lambda) and step.keys:
            applies = key in step.keys
        else:
            applies = role == ("image" if isinstance(step, Lambda | MaskImage) else "label")
        if applies:
            yield nodes[item].name


def _names(group: Group, steps: Iterable[int]) -> str:
    return " + ".join(group.nodes[index].name for index in dict.fromkeys(steps))


def _map(group: Group, role: str) -> str:
    if group.map is None:
        return "read"
    how = {"image": group.map.interpolation, "label": "label", "map": "linear"}[role]
    return f"{'copy' if group.map.exact else f'resample ({how})'}: {_names(group, group.map.steps)}"


def _image_passes(group: Group) -> Iterator[str]:
    """As they are when every step is drawn. Otherwise a step rides on the last pass that ran."""
    chain, starts = kinds(group.actions), [-1, *group.barriers]
    for start, end in zip(starts, [*group.barriers, len(chain)], strict=True):
        if start < 0:
            if group.reads_input_twice and chain[0] is FILTER:
                continue
            text = _map(group, "image")
        else:
            node = group.nodes[group.owners[start]]
            text = node.name + ", restoring the statistics" * (chain[start].statistics == 2)
            where = ", only where drawn" * (
                not node.is_certain or getattr(node.step, "p_channel", 1) < 1
            )
            step = node.step
            if isinstance(step, GaussianBlur) and step._radius(highest(step.sigma)) > max(
                FUSED_RADII
            ):
                yield f"{text}, along D{where}"
                yield f"{text}, along H, which joins the next unless the radius is large{where}"
                text += ", along W"
            text += where
        if riders := _names(group, group.owners[start + 1 : end]):
            text += f"; then {riders}"
        yield text + "; takes statistics" * (end < len(chain) and chain[end] is not FILTER)
