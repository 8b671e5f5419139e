"""The public face of pipelines."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from rpp3d.arrays.dynamo import graph_break
from rpp3d.atomic import replacing
from rpp3d.backends.launch import is_capturing
from rpp3d.errors import ArgumentError, ArgumentTypeError, BackendError, within
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.layouts import check_layout
from rpp3d.geometry.parameters import integer
from rpp3d.pipeline import storage
from rpp3d.pipeline.draw import Draw, check_version, read_draw, read_spacing
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import Inputs, check_shapes
from rpp3d.pipeline.keys import KeySource, call_keys
from rpp3d.pipeline.lookahead import Lookahead
from rpp3d.pipeline.undo import undo
from rpp3d.program.drawn import DrawBlock, DrawnBatch, GridInfo
from rpp3d.program.explain import explain
from rpp3d.program.ops import roles_of
from rpp3d.transforms import fields
from rpp3d.transforms.control import read_step
from rpp3d.transforms.step import Step

_VERSION = 1
_read_label_interpolation = fields.one_of(("label", "nearest"))


class Pipeline:
    """Steps from `rpp3d.transforms`, run in as few passes over memory as their maths allows.

    `roles` maps keys of the batch to "image", "label", "map", "vectors", "points", "boxes", or None
    to let a volume through. `dtype` is that of the resulting images, or a mapping from any volumes'
    keys. With `fuse=False` each intensity step runs alone. Labels are resampled by a vote, or with
    `label_interpolation="nearest"` by their nearest voxel, which keeps thin structures.
    """

    @graph_break
    def __init__(
        self,
        steps: Sequence[Step],
        *,
        seed: int | None = None,
        roles: Mapping[str, str | None] | None = None,
        layout: str = "NCDHW",
        dtype: Any = None,
        fuse: bool = True,
        label_interpolation: str = "label",
    ) -> None:
        if not isinstance(steps, list | tuple):
            raise ArgumentTypeError(f"steps is {steps!r}; expected a list")
        self._steps = tuple(read_step(step, f"steps[{n}]") for n, step in enumerate(steps))
        check_layout(layout)
        self._options: dict[str, Any] = {
            "seed": None if seed is None else integer(seed, "seed"),
            "layout": layout,
            "dtype": _read_dtype(dtype),
            "fuse": fields.flag(fuse, "fuse"),
            "roles": fields.read_roles(roles or {}, "roles"),
            "label_interpolation": _read_label_interpolation(
                label_interpolation, "label_interpolation"
            ),
        }
        self._engine = Engine(self._steps, self._options)
        self._keys, self._lookahead = KeySource(self._options["seed"]), Lookahead()

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments, so that `Pipeline(pipe.steps, **pipe.options)` is a fresh copy."""
        return copy.deepcopy(self._options)

    @graph_break
    def __call__(
        self,
        batch: Any,
        *,
        ids: Any = None,
        epoch: int | None = None,
        spacing: Any = None,
        locations: Any = None,
    ) -> Any:
        """Draws and applies. `batch` is an image, or a mapping from keys to volumes and more.

        With `ids`, integers or strings, a sample's result depends only on the seed, `epoch` and its
        id. `spacing` is a voxel's size along D, H and W. `locations` comes from
        `transforms.find_foreground`; without it a foreground crop searches the label on its device.
        """
        engine = self._engine
        inputs = engine.read(batch)
        if is_capturing(next(iter(inputs.batches.values())).spec.allocator):
            self._refuse_if_random(inputs, spacing)
        is_known_ahead = ids is None and locations is None and not engine.sampler.measuring
        if is_known_ahead and inputs.form.are_arrays and not inputs.frames:
            return self._run_ahead(inputs, epoch, spacing)
        return engine.run(inputs, self._draw(inputs, ids, epoch, spacing, locations))

    @graph_break
    def draw(
        self,
        batch: Any,
        *,
        ids: Any = None,
        epoch: int | None = None,
        spacing: Any = None,
        locations: Any = None,
    ) -> Draw:
        """The random values that a call with these arguments would use."""
        drawn = self._draw(self._engine.read(batch), ids, epoch, spacing, locations)
        return self._engine.sampler.record(drawn)

    @graph_break
    def apply(self, draw: Draw, batch: Any) -> Any:
        """Runs the steps with the values of a draw, on a batch like the one it was drawn for."""
        draw, inputs = read_draw(draw), self._engine.read(batch)
        check_shapes(inputs.form, len(draw.shapes), draw.shapes, "was made for")
        if inputs.form.channels not in (0, draw.channels):
            raise ArgumentError(
                f"the draw was made for {draw.channels} image channels, "
                f"and the batch has {inputs.form.channels}"
            )
        return self._engine.run(
            inputs, self._engine.sampler.replay(draw, inputs.form.step_channels)
        )

    @graph_break
    def invert(
        self,
        draw: Draw,
        batch: Any,
        *,
        fill: Any = 0,
        swap_channels: Any = None,
        skip: bool | str = False,
        interpolation: str | None = None,
        argmax: bool = False,
    ) -> Any:
        """Undoes the spatial steps of a draw, with `fill` where voxels were cut.

        Labels are swapped back, and so are the channels in `swap_channels={"W": [(1, 2)]}`.
        Apply and Lambda are refused, or left as they are with `skip="functions"`. `skip=True`
        leaves elastic steps as they are too. `interpolation="nearest"` is for all volumes, which
        otherwise go by their roles.

        With `argmax`, each volume of several channels, other than vectors, is taken as logits. It
        comes back as one channel with the highest class, and is never stored at that size as
        logits. `fill` is then the class of the voxels that were cut.
        """
        engine = self._engine
        if isinstance(skip, str):
            fields.one_of(["functions"])(skip, "skip")
        if not skip and (op := next((op for op in engine.ops if not op.is_invertible), None)):
            raise ArgumentError(
                f"{op.name} cannot be undone; pass skip='functions' to undo the rest, or skip=True "
                "to leave elastic steps too"
            )
        drawn = engine.sampler.replay(read_draw(draw), {})
        swaps = fields.swaps(swap_channels, "swap_channels")
        unbends = not skip or skip == "functions"
        chosen = fields.optional(fields.one_of(["nearest"]))(interpolation, "interpolation")
        fills, argmax = fields.numeric_fills(fill, "fill"), fields.flag(argmax, "argmax")
        return undo(engine, drawn, batch, fills, swaps, unbends, chosen, argmax)

    @graph_break
    def explain(self, batch: Any, *, spacing: Any = None) -> str:
        """The passes over memory that a call makes if it draws every step. Nothing is run."""
        engine = self._engine
        inputs = engine.read(batch)
        keys = np.zeros(inputs.form.samples, np.uint64)
        drawn = engine.sampler.draw(keys, _grid(inputs, spacing), inputs.form.step_channels)
        program = engine.runner.program(
            inputs.form.roles, inputs.batches, engine.runner.outline(drawn)
        )
        return explain(program, roles_of(inputs.form.results))

    def _refuse_if_random(self, inputs: Inputs, spacing: Any) -> None:
        sampler = self._engine.sampler
        if sampler.measuring or sampler.is_random(
            _grid(inputs, spacing), inputs.form.step_channels
        ):
            raise BackendError(
                "a random pipeline cannot be captured in a graph, as every replay would repeat one "
                "draw; call it outside the graph, or capture apply(draw, batch) if that is meant"
            )

    def _draw(
        self, inputs: Inputs, ids: Any, epoch: Any, spacing: Any, locations: Any
    ) -> DrawnBatch:
        grid, keys = _grid(inputs, spacing), self._keys.keys(inputs.form.samples, ids, epoch)
        return self._engine.draw(inputs, keys, grid, locations)

    def _run_ahead(self, inputs: Inputs, epoch: Any, spacing: Any) -> Any:
        engine, form, count = self._engine, inputs.form, inputs.form.samples
        rows, (stream, call) = read_spacing(spacing, count), self._keys.next_call(epoch)

        def draw(calls: int) -> DrawnBatch:
            own = rows if rows is None or len(rows) == 1 else np.tile(rows, (calls, 1))
            grid = GridInfo(form.shape, own, None, form.channels or 1)
            return engine.sampler.draw(
                call_keys(stream, call, calls, count), grid, form.step_channels
            )

        def draw_block(calls: int) -> DrawBlock | None:
            drawn = draw(calls)
            is_ragged = any(len(grid.shape) > 1 for grid in drawn.grids)
            return None if is_ragged else engine.runner.block(drawn, calls)

        context = (stream, form.draw_key, rows is None or rows.tobytes())
        block, call_index = self._lookahead.find(
            context, call, count * (form.channels or 1), draw_block
        )
        return engine.run(inputs, block or draw(1), call_index)

    def __getstate__(self) -> dict[str, Any]:
        return {"steps": self._steps, "options": self._options, "keys": self._keys}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Pipeline.__init__(self, state["steps"], **state["options"])
        self._keys = state["keys"]

    def _chosen(self) -> dict[str, Any]:
        return {
            name: value for name, value in self._options.items() if value != storage.DEFAULTS[name]
        }

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._chosen().items())
        return "Pipeline([\n" + "".join(f"    {step!r},\n" for step in self._steps) + f"]{options})"

    def to_dict(self) -> dict[str, Any]:
        """The steps and options as plain values, which JSON and TOML can hold."""
        options = self._chosen()
        if "roles" in options:  # TOML has no None
            options["roles"] = {key: role or "none" for key, role in options["roles"].items()}
        return {"version": _VERSION, **options, "steps": storage.to_plain(self._steps)}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        if not isinstance(record, Mapping):
            raise ArgumentTypeError(
                f"a pipeline's record is a mapping, not a {type(record).__name__}"
            )
        options = dict(record)
        check_version(options.pop("version", 1), _VERSION, "pipeline")
        storage.check_keys(options, ["version", "steps", *storage.DEFAULTS])
        if "steps" not in options:
            raise ArgumentError(
                "the key 'steps' is missing; in TOML, begin each step with [[steps]]"
            )
        if isinstance(roles := options.get("roles"), Mapping):
            options["roles"] = {
                key: None if role == "none" else role for key, role in roles.items()
            }
        return cls(storage.read_steps(options.pop("steps")), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a TOML file."""
        text = storage.to_toml(self.to_dict())
        with replacing(_as_path(path)) as partial:
            partial.write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a TOML file."""
        with _as_path(path).open("rb") as file, within(os.fspath(path)):
            return cls.from_dict(storage.read_toml(file))


def _read_dtype(dtype: Any) -> str | dict[str, str] | None:
    if not isinstance(dtype, Mapping):
        return None if dtype is None else as_dtype(dtype).name
    return {
        fields.text(key, "a key of dtype"): as_dtype(value, f"dtype[{key!r}]").name
        for key, value in dtype.items()
    }


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is {path!r}; expected the name of a file")
    return Path(path)


def _grid(inputs: Inputs, spacing: Any) -> GridInfo:
    """The batch as the first step finds it. Its spacing is that of the Volumes unless given."""
    form, frames = inputs.form, inputs.frames
    rows = read_spacing(spacing, form.samples)
    if rows is None and frames:
        rows = frames.spacing
    grid = GridInfo(form.shape, rows, None, form.channels or 1)
    return grid._replace(orientation=frames.orientation, affine=frames.affines) if frames else grid
