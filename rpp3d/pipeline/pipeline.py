"""The public face of pipelines."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.layouts import check_layout
from rpp3d.geometry.parameters import Floats, Ints, integer
from rpp3d.pipeline import storage
from rpp3d.pipeline.ahead import DrawBlock, Lookahead
from rpp3d.pipeline.draw import Draw, check_version, read_spacing
from rpp3d.pipeline.explain import explain
from rpp3d.pipeline.foreground import foreground_source
from rpp3d.pipeline.inputs import Inputs, read_inputs
from rpp3d.pipeline.invert import check_invertible, invert
from rpp3d.pipeline.keys import KeySource, call_keys
from rpp3d.pipeline.one_by_one import leaves_for_all, resample_alike, run_one_by_one
from rpp3d.pipeline.plan import Group, make_plan
from rpp3d.pipeline.replay import check_values
from rpp3d.pipeline.run import Run
from rpp3d.pipeline.sampler import DrawnBatch, Sampler, flatten
from rpp3d.pipeline.volumes import reframing, with_volumes
from rpp3d.transforms import fields
from rpp3d.transforms.control import read_step
from rpp3d.transforms.labels import DeepSupervision
from rpp3d.transforms.step import MAX_STEPS, Step

_VERSION = 1


class Pipeline:
    """Steps from `rpp3d.transforms`, run in as few passes over memory as their maths allows.

    `roles` maps keys of the batch to "image", "label", "map", or None to let a volume through.
    `dtype` is that of the resulting images. With `fuse=False` each intensity step runs alone.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        *,
        seed: int | None = None,
        roles: Mapping[str, str | None] | None = None,
        layout: str = "NCDHW",
        dtype: Any = None,
        fuse: bool = True,
    ) -> None:
        if not isinstance(steps, list | tuple):
            raise ArgumentTypeError(f"steps is {steps!r}; expected a list")
        self._steps = tuple(read_step(step, f"steps[{n}]") for n, step in enumerate(steps))
        self._nodes = flatten(self._steps)
        if len(self._nodes) > MAX_STEPS:
            raise ArgumentError(f"there are {len(self._nodes)} steps; the limit is {MAX_STEPS}")
        if any(isinstance(step, DeepSupervision) for step in self._steps[:-1]):
            raise ArgumentError("DeepSupervision must be the last step")
        check_layout(layout)
        if not isinstance(roles := roles or {}, Mapping):
            raise ArgumentTypeError(f"roles is {roles!r}; expected a mapping from key to role")
        read_role = fields.optional(fields.one_of(fields.ROLES))
        self._dtype = None if dtype is None else as_dtype(dtype)._replace(swapped=False)
        self._options: dict[str, Any] = {
            "seed": None if seed is None else integer(seed, "seed"),
            "layout": layout,
            "dtype": self._dtype and self._dtype.name,
            "fuse": fields.flag(fuse, "fuse"),
            "roles": {
                fields.text(k, "a key of roles"): read_role(v, f"roles[{k!r}]")
                for k, v in roles.items()
            },
        }
        self._roles = {"image": "image", "label": "label", **self._options["roles"]}
        self._sampler, self._keys = Sampler(self._nodes), KeySource(self._options["seed"])
        self._ahead = Lookahead()
        # A foreground crop's draw depends on the batch's labels.
        self._is_predictable = not any(getattr(node.step, "foreground", 0) for node in self._nodes)
        self._plans: dict[tuple[Any, ...], list[Group | int]] = {}

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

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
        `transforms.find_foreground`; without it a foreground crop searches the label on the host.
        """
        inputs = self._read(batch)
        if (
            ids is None
            and locations is None
            and self._is_predictable
            and inputs.are_arrays
            and not inputs.frames
        ):
            return self._run_ahead(inputs, epoch, spacing)
        return self._apply(inputs, self._draw(inputs, ids, epoch, spacing, locations))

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
        inputs = self._read(batch)
        return self._sampler.record(
            self._draw(inputs, ids, epoch, spacing, locations), inputs.count
        )

    def apply(self, draw: Draw, batch: Any) -> Any:
        """Runs the steps with the values of a draw, on a batch like the one it was drawn for."""
        inputs, trace = self._read(batch), self._replay(draw)
        _check_shapes(inputs, len(draw.shapes), trace.grids[0].shape, "was made for")
        if inputs.channels and inputs.total_channels != draw.channels:
            raise ArgumentError(
                f"the draw was made for {draw.channels} image channels, "
                f"and the batch has {inputs.total_channels}"
            )
        return self._apply(inputs, trace)

    def invert(
        self,
        draw: Draw,
        batch: Any,
        *,
        fill: Any = 0,
        swap_channels: Any = None,
        skip: bool = False,
    ) -> Any:
        """Undoes the spatial steps of a draw, with `fill` where voxels were cut.

        Labels are swapped back, and so are the channels in `swap_channels={"W": [(1, 2)]}`.
        Elastic and Lambda steps are refused, or with `skip` left as they are.
        """
        if not skip:
            check_invertible(self._nodes)
        inputs, trace = self._read(batch), self._replay(draw)
        _check_shapes(inputs, len(draw.shapes), trace.grids[-1].shape, "leads to")
        swaps = fields.swaps(swap_channels, "swap_channels")
        results = invert(
            self._plan(trace), self._nodes, inputs, trace, fields.fills(fill, "fill"), swaps
        )
        if inputs.frames:
            back = np.linalg.inv(reframing(self._nodes, trace))
            return with_volumes(results, inputs.frames, back)
        return results

    def explain(self, batch: Any, *, spacing: Any = None) -> str:
        """The passes over memory that a call makes if it draws every step. Nothing is run."""
        inputs = self._read(batch)
        keys, (rows, order) = np.zeros(inputs.count, np.uint64), _geometry(inputs, spacing)
        trace = self._sampler.draw(
            keys, inputs.total_channels, inputs.shape, rows, lambda *_: {}, order
        )
        return explain(self._plan(trace), self._nodes, inputs, trace, self._dtype)

    def _read(self, batch: Any) -> Inputs:
        return read_inputs(batch, self._roles, self._options["layout"])

    def _draw(
        self, inputs: Inputs, ids: Any, epoch: Any, spacing: Any, locations: Any
    ) -> DrawnBatch:
        (rows, order), foreground = _geometry(inputs, spacing), foreground_source(inputs, locations)
        keys = self._keys.keys(inputs.count, ids, epoch)
        return self._sampler.draw(
            keys, inputs.total_channels, inputs.shape, rows, foreground, order
        )

    def _replay(self, draw: Draw) -> DrawnBatch:
        if not isinstance(draw, Draw):
            raise ArgumentTypeError(
                f"draw is a {type(draw).__name__}; expected a Draw, before the batch"
            )
        check_values(self._nodes, trace := self._sampler.replay(draw))
        return trace

    def _plan(
        self, trace: DrawnBatch, reads_outside: tuple[bool, ...] | None = None
    ) -> list[Group | int]:
        key = (reads_outside or trace.reads_outside, trace.grids[0].channels)
        if key not in self._plans:
            self._plans[key] = make_plan(self._nodes, *key, self._options["fuse"])
        return self._plans[key]

    def _apply(self, inputs: Inputs, trace: DrawnBatch) -> Any:
        results = self._run(inputs, trace)
        if inputs.frames:
            return with_volumes(results, inputs.frames, reframing(self._nodes, trace))
        return results

    def _run(self, inputs: Inputs, trace: DrawnBatch) -> Any:
        plan = self._plan(trace)
        if any(len(grid.shape) > 1 for grid in trace.grids):
            other = self._plan(trace, leaves_for_all(self._nodes, trace))
            if other is not plan and not resample_alike(plan, other):
                return run_one_by_one(self.apply, self._sampler.record(trace, inputs.count), inputs)
        return Run(plan, self._nodes, inputs, DrawBlock(trace, 1, {}), 0, self._dtype)()

    def _run_ahead(self, inputs: Inputs, epoch: Any, spacing: Any) -> Any:
        count, channels, rows = (
            inputs.count,
            inputs.total_channels,
            read_spacing(spacing, inputs.count),
        )
        stream, call = self._keys.next_call(epoch)

        def draw(calls: int) -> DrawnBatch:
            spacings = rows if rows is None or len(rows) == 1 else np.tile(rows, (calls, 1))
            keys = call_keys(stream, call, calls, count)
            return self._sampler.draw(keys, channels, inputs.shape, spacings, lambda *_: {})

        context = (stream, count, channels, inputs.shape.tobytes(), rows is None or rows.tobytes())
        current, turn = self._ahead.turn(context, call, count * max(channels, 1), draw)
        if any(len(grid.shape) > 1 for grid in current.trace.grids):
            return self._run(inputs, draw(1))  # sizes differ by sample, and so may plans
        return Run(self._plan(current.trace), self._nodes, inputs, current, turn, self._dtype)()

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


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is {path!r}; expected the name of a file")
    return Path(path)


def _geometry(inputs: Inputs, spacing: Any) -> tuple[Floats | None, Ints | None]:
    """The spacing, which is that of the Volumes unless given, and their orientation."""
    rows, frames = read_spacing(spacing, inputs.count), inputs.frames
    if frames is None:
        return rows, None
    return frames.spacing if rows is None else rows, frames.orientation


def _check_shapes(inputs: Inputs, count: int, shapes: Ints, verb: str) -> None:
    if inputs.count != count:
        raise ArgumentError(f"the draw has {count} samples, and the batch {inputs.count}")
    if count and (wrong := (inputs.shape != shapes).any(axis=1)).any():
        sample = int(wrong.argmax())
        expected, given = (tuple(s[sample % len(s)].tolist()) for s in (shapes, inputs.shape))
        raise ArgumentError(f"sample {sample} measures {given}, and the draw {verb} {expected}")
