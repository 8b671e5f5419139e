"""A picture of the table: each case's time, and its quickest peer's, in copies."""

from pathlib import Path

from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError
from rpp3d.optional import need

from .harness import Row

_OWN_PEERS = ("per_sample",)


def check(path: Path, has_rows: bool) -> None:
    """Raises now what `draw` would raise after minutes of timing."""
    need("matplotlib")
    if path.suffix.lower() != ".svg" or not path.parent.is_dir():
        raise ArgumentError(f"the chart is {path}; expected an .svg file in a folder that exists")
    if not has_rows:
        raise ArgumentError("these groups have no rows to chart; add one such as flips")


def draw(rows: list[Row], device: str, path: Path) -> None:
    """Of the rows with a target and a peer, if there are any."""
    matplotlib, figures = need("matplotlib"), need("matplotlib.figure")
    rows = [
        row._replace(peers={k: v for k, v in row.peers.items() if k not in _OWN_PEERS})
        for row in rows
    ]
    rows = [row for row in rows if row.has_target and row.peers] or rows
    figure = figures.Figure((11, 1.2 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for n, row in enumerate(rows):
        bars = [("rpp3d", row.ours, -0.2, "#1565c0")]
        if row.peers:
            bars.append((*min(row.peers.items(), key=lambda peer: peer[1]), 0.2, "#b0b0b0"))
        for name, time, shift, colour in bars:
            bar = axes.barh(n + shift, time / row.copy, 0.38, color=colour)
            axes.bar_label(bar, [f"{name} {time / row.copy:,.2f}"], padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name.replace("`", "") for row in rows], fontsize=8)
    axes.set_xscale("log")
    axes.set(xlim=(0.5, 4 * axes.get_xlim()[1]), ylim=(len(rows) - 0.4, -0.6), title=device)
    axes.set_xlabel("time, in plain copies of as many bytes; beside it, the quickest peer")
    settings = {"svg.fonttype": "none", "svg.hashsalt": "rpp3d"}
    with matplotlib.rc_context(settings), replacing(path) as partial:
        figure.savefig(partial, format="svg", metadata={"Date": None, "Creator": None})
