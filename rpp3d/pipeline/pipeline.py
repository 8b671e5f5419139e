"""The Pipeline class, whose methods leave their work to the other modules of this package."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

from numpy.typing import ArrayLike

from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.types import ArrayT
from rpp3d.backends.launch import is_capturing
from rpp3d.errors import ArgumentTypeError
from rpp3d.geometry.dtypes import DTypeLike
from rpp3d.geometry.layouts import Layout
from rpp3d.pipeline import dry_run, storage
from rpp3d.pipeline.draw import Draw, read_draw
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import Inputs, check_fits_draw, input_grid
from rpp3d.pipeline.keys import KeySource
from rpp3d.pipeline.lookahead import Lookahead
from rpp3d.pipeline.options import read_options, without_defaults
from rpp3d.pipeline.types import AnyBatch, CallOptions, Ids, InvertOptions, Keyed, Locations, SameT
from rpp3d.pipeline.undo import undo
from rpp3d.program.drawn import DrawnBatch
from rpp3d.transforms.control import read_step
from rpp3d.transforms.step import Step


class Pipeline:
    """Runs steps on a batch, on its device, in as few passes over memory as their maths allows.

    Each sample draws its own random values, and all its volumes move together.

    Args:
        steps: A list of steps from `rpp3d.transforms`, in the order in which they apply.
        seed: An integer that fixes the draws. With None, each pipeline in each process takes fresh
            entropy.
        roles: Says what the keys of a batch hold: "image", "label", "map", "points", "boxes",
            "vectors", or None for a value to leave alone. The keys "image" and "label" have those
            roles unless they are given another.
        layout: The order of the axes of inputs and results; see `help(rpp3d)`.
        dtype: The dtype of the resulting images, or a mapping from the keys of any volumes to
            theirs, such as `{"label": "int64"}`.
        fuse: With False, each intensity step gets its own pass. Values differ only by rounding.
        label_interpolation: "label" resamples labels by a vote of the neighbouring voxels.
            "nearest" takes the nearest voxel, which keeps thin structures.

    >>> pipe = rpp3d.Pipeline([T.RandomFlip("W", p=1), T.Shift(10)])
    >>> image = np.array([0, 1, 2], np.float32).reshape(1, 1, 1, 1, 3)
    >>> out = pipe({"image": image, "label": (image > 1).astype(np.uint8)})
    >>> out["image"].ravel().tolist(), out["label"].ravel().tolist()
    ([12.0, 11.0, 10.0], [1, 0, 0])
    """

    @graph_break
    def __init__(
        self,
        steps: Sequence[Step],
        *,
        seed: int | None = None,
        roles: Mapping[str, str | None] | None = None,
        layout: Layout = "NCDHW",
        dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        fuse: bool = True,
        label_interpolation: Literal["label", "nearest"] = "label",
    ) -> None:
        if not isinstance(steps, list | tuple):
            raise ArgumentTypeError(f"steps is {steps!r}; expected a list")
        self._steps = tuple(read_step(step, f"steps[{n}]") for n, step in enumerate(steps))
        self._options = read_options(seed, roles, layout, dtype, fuse, label_interpolation)
        self._engine = Engine(self._steps, self._options)
        self._keys, self._lookahead = KeySource(self._options["seed"]), Lookahead(self._engine)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps. They are immutable, and `dataclasses.replace` makes an altered copy of one."""
        return self._steps

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments, so that `Pipeline([*a.steps, *b.steps], **a.options)` chains."""
        return copy.deepcopy(self._options)

    @overload
    def __call__(self, batch: Keyed, **options: Unpack[CallOptions]) -> dict[str, Any]: ...
    @overload
    def __call__(self, batch: SameT, **options: Unpack[CallOptions]) -> SameT: ...
    @overload
    def __call__(
        self, batch: Sequence[ArrayT], **options: Unpack[CallOptions]
    ) -> ArrayT | Sequence[ArrayT]: ...
    @overload
    def __call__(self, batch: AnyBatch, **options: Unpack[CallOptions]) -> AnyBatch: ...
    @graph_break
    def __call__(
        self,
        batch: AnyBatch,
        *,
        ids: Ids | None = None,
        epoch: int | None = None,
        spacing: ArrayLike | None = None,
        locations: Locations | None = None,
    ) -> AnyBatch:
        """Draws values for each sample, and gives the augmented batch in the form in which it came.

        Args:
            batch: An image, or a dict from keys to volumes and other values. A volume is an array,
                a Volume, or a list of samples. It is never changed.
            ids: A 64-bit integer or a string for each sample. A sample's result then depends only
                on the seed, the epoch and its id. Without ids, every call draws anew.
            epoch: The number of the epoch, which ids need.
            spacing: The size of a voxel along D, H and W, as (3,) or (N, 3). By default it is that
                of the Volumes. `Resample` needs it, and with it `RandomAffine` turns rigidly in
                millimetres.
            locations: What `transforms.find_foreground` gives for the batch. An aimed crop then
                picks from these, and does not search the label.
        """
        engine = self._engine
        inputs = engine.read(batch)
        if is_capturing(next(iter(inputs.batches.values())).spec.allocator):
            dry_run.refuse_if_random(engine, inputs, spacing)
        is_known_ahead = ids is None and locations is None and not engine.sampler.measuring
        if is_known_ahead and inputs.form.are_arrays and not inputs.frames:
            result: AnyBatch = self._lookahead.run(inputs, self._keys, epoch, spacing)
        else:
            result = engine.run(inputs, self._draw(inputs, ids, epoch, spacing, locations))
        return result

    @graph_break
    def draw(
        self,
        batch: AnyBatch,
        *,
        ids: Ids | None = None,
        epoch: int | None = None,
        spacing: ArrayLike | None = None,
        locations: Locations | None = None,
    ) -> Draw:
        """Gives the random values that a call would use. Without ids, it counts as a call.

        Args:
            batch, ids, epoch, spacing, locations: As for a call of the pipeline.
        """
        drawn = self._draw(self._engine.read(batch), ids, epoch, spacing, locations)
        return self._engine.sampler.record(drawn)

    @overload
    def apply(self, draw: Draw, batch: Keyed) -> dict[str, Any]: ...
    @overload
    def apply(self, draw: Draw, batch: SameT) -> SameT: ...
    @overload
    def apply(self, draw: Draw, batch: Sequence[ArrayT]) -> ArrayT | Sequence[ArrayT]: ...
    @graph_break
    def apply(self, draw: Draw, batch: AnyBatch) -> AnyBatch:
        """Runs the steps with the values of a draw, and gives what a call would.

        Args:
            draw: What `draw` gave, for steps of the same types. Its values may have been edited,
                but one that a step cannot run with is refused.
            batch: Any batch with the draw's number of samples, sizes and number of image channels.
        """
        engine = self._engine
        draw, inputs = read_draw(draw), engine.read(batch)
        check_fits_draw(inputs.form, draw)
        result: AnyBatch = engine.run(
            inputs, engine.sampler.replay(draw, inputs.form.step_channels)
        )
        return result

    @overload
    def invert(self, draw: Draw, batch: Keyed, **how: Unpack[InvertOptions]) -> dict[str, Any]: ...
    @overload
    def invert(self, draw: Draw, batch: SameT, **how: Unpack[InvertOptions]) -> SameT: ...
    @overload
    def invert(
        self, draw: Draw, batch: Sequence[ArrayT], **how: Unpack[InvertOptions]
    ) -> ArrayT | Sequence[ArrayT]: ...
    @graph_break
    def invert(
        self,
        draw: Draw,
        batch: AnyBatch,
        *,
        fill: float | Mapping[str, float] = 0,
        swap_channels: Mapping[str, ArrayLike] | None = None,
        skip: bool | Literal["functions"] = False,
        interpolation: Literal["nearest"] | None = None,
        argmax: bool = False,
    ) -> AnyBatch:
        """Undoes the spatial steps of a draw, which takes a prediction back to the original grid.

        Other steps stay as they are. Elastic steps are undone as far as their fields do not fold.

        Args:
            draw: The draw that the inputs were augmented with.
            batch: Volumes of the augmented size, points or boxes. Images and maps may have any
                number of channels.
            fill: The value where voxels were cut off, or a mapping from roles to values.
            swap_channels: The channels that a flip along an axis exchanges, such as the logits of
                left and right in `{"W": [(1, 2)]}`. A flip's `swap_labels` is undone without it.
            skip: `Apply`, `Lambda`, `SliceShift`, `MixUp` and `CutMix` cannot be undone, and are
                refused. "functions" leaves them as they are, and True leaves elastic steps too.
            interpolation: "nearest" takes the nearest voxel in all volumes. By default, images and
                maps are interpolated linearly, and labels by `label_interpolation`.
            argmax: Takes each volume of several channels, other than vectors, as logits, and gives
                one channel with the highest class. The logits are never stored at the original
                size, and `fill` is a class. Volumes of one channel beside them come back as usual.
        """
        how = fill, swap_channels, skip, interpolation, argmax
        result: AnyBatch = undo(self._engine, draw, batch, *how)
        return result

    @graph_break
    def explain(self, batch: AnyBatch, *, spacing: ArrayLike | None = None) -> str:
        """Describes the passes over memory of a call that draws every step. Nothing is run.

        The text leaves out searches, the moving of points and boxes, and the small launches that
        merge statistics. Its sizes take `CropToContent` to cut nothing off.

        Args:
            batch, spacing: As for a call of the pipeline.
        """
        return dry_run.passes(self._engine, self._engine.read(batch), spacing)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the steps and options to a TOML file in UTF-8.

        The file's keys are the names of the arguments, and those at their defaults are left out.
        A step that holds a function cannot be saved. Pickling keeps such a step if its function
        pickles, and also keeps the count of calls.

        Args:
            path: The file, which is replaced whole or not at all.
        """
        storage.write_toml(self.to_dict(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a pipeline from a TOML file. This never runs code from the file.

        An error names the file, the step counted from 1, the key and the nearest valid name.
        The format has version 1, as has a file that states none. A newer version is refused.

        Args:
            path: A file that `save` wrote, or one written by hand in that form.
        """
        return storage.read_toml(path, cls.from_dict)

    def to_dict(self) -> dict[str, Any]:
        """Gives what `save` writes as plain values, which JSON can hold too."""
        return storage.to_record(self._steps, self._options)

    @classmethod
    def from_dict(cls, record: Mapping[str, object]) -> Self:
        """Makes a pipeline from plain values, with the checks of `load`.

        Args:
            record: What `to_dict` gave.
        """
        steps, options = storage.from_record(record)
        return cls(steps, **options)

    def _draw(
        self, inputs: Inputs, ids: Any, epoch: Any, spacing: Any, locations: Any
    ) -> DrawnBatch:
        grid, keys = input_grid(inputs, spacing), self._keys.keys(inputs.form.samples, ids, epoch)
        return self._engine.draw(inputs, keys, grid, locations)

    def _as_case(self, sample: Mapping[str, Any]) -> Any:
        """Gives a sample as the loader takes it. A subclass may accept samples in other forms."""
        return sample

    def __getstate__(self) -> dict[str, Any]:
        return {"steps": self._steps, "options": self._options, "keys": self._keys}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Pipeline.__init__(self, state["steps"], **state["options"])
        self._keys = state["keys"]

    def __repr__(self) -> str:
        chosen = without_defaults(self._options)
        options = "".join(f", {name}={value!r}" for name, value in chosen.items())
        return "Pipeline([\n" + "".join(f"    {step!r},\n" for step in self._steps) + f"]{options})"
