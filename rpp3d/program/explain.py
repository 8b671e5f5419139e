"""A Program in words. Each line is made where its pass is planned, from what was planned."""

import itertools
from collections.abc import Mapping

from rpp3d.arrays.spec import Spec
from rpp3d.kernels.pointwise.stages import Statistic
from rpp3d.program.chain import Chain
from rpp3d.program.maps import SpatialMap
from rpp3d.program.planner import C_ORDER, Planner, Program
from rpp3d.program.roles import Role
from rpp3d.program.schedule import HEAD, MEASURE, ON


def explain(program: Program, roles: Mapping[str, Role]) -> str:
    """The text that lists the passes over each volume."""
    lines: dict[str, list[str]] = {key: [] for key in roles}
    following: Program | None = program
    while following:
        for key, line in (pair for _, words in following.passes for pair in words):
            lines[key].append(line)
        following = following.rest() if following.rest else None
    text = []
    for key, own in lines.items():
        text.append(f"{key} ({roles[key].name}): at most {len(own)} pass{'es' * (len(own) != 1)}")
        text += [f"  {number}. {line}" for number, line in enumerate(own, 1)]
    return "\n".join(text)


def map_words(spatial_map: SpatialMap, interpolation: str) -> str:
    how = "copy" if interpolation == "exact" else f"resample ({interpolation})"
    return f"{how}: {' + '.join(op.name for op in spatial_map.ops)}"


def sized(line: str, dst: Spec, planner: Planner) -> str:
    """Adds the size of a pass to its line, and says so if a later crop discards a part."""
    size, later = dst.shape[:, 1:].max(axis=0), planner.outline.sizes_from(planner.position)
    is_early = bool(later and size.prod() > later[-1].max(axis=0).prod())
    note = ", the whole volume before it is cut down" * is_early
    return f"{line} [{'×'.join(map(str, size))}{note}]"


def chain_words(
    chain: Chain, spatial_map: SpatialMap | None, owners: list[str], dst: Spec, planner: Planner
) -> list[str]:
    """The lines of a chain in which every stage is drawn. `owners` names each stage's step."""
    form, lines = chain.form, []
    for number, (stage, kernel, finish, is_partial, _) in enumerate(chain.passes):
        row, is_probe = form.schedule.if_all_drawn[number], number < len(form.schedule.probes)
        if is_probe:
            start = "read" + f", only where {owners[stage]} is drawn" * is_partial
        elif stage == HEAD:
            start = map_words(spatial_map, form.warp[0]) if spatial_map else "read"
        else:
            restores = form.kinds[stage].statistics == Statistic.AND_OF_STAGE_BEFORE
            start = owners[stage] + ", restoring the statistics" * restores
            start += ", only where drawn" * is_partial
        lines += [f"{start}, {sweep}" for sweep in kernel.sweeps] or [start]
        riders = (name for n, name in enumerate(owners) if row[ON] >> n & 1 and n != stage)
        if names := " + ".join(name for name, _ in itertools.groupby(riders)):
            lines[-1] += f"; then {names}"
        lines[-1] += "; takes statistics" * bool(row[MEASURE] and finish)
    return [C_ORDER] * chain.copies_first + [sized(line, dst, planner) for line in lines]
