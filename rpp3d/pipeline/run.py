"""Runs a plan with the values of one draw."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import result
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.kernels.labels.lookup import relabel
from rpp3d.kernels.warp.axis_order import axis_order_differs, to_c_order
from rpp3d.pipeline import label_steps
from rpp3d.pipeline.ahead import DrawBlock
from rpp3d.pipeline.buffers import joined, new_batch, parts
from rpp3d.pipeline.image_passes import ImagePasses, image_passes
from rpp3d.pipeline.image_tables import ImageTables
from rpp3d.pipeline.inputs import Inputs, as_given, outputs
from rpp3d.pipeline.maps import WarpArgs, exchanges, label_swaps, mirrored, warp_args
from rpp3d.pipeline.plan import Group, Map
from rpp3d.pipeline.resample import copy_boxes, resample
from rpp3d.pipeline.sampler import Node
from rpp3d.program.chain import run_chain
from rpp3d.transforms.affine import RandomRot90
from rpp3d.transforms.boxes import Pad
from rpp3d.transforms.control import Lambda
from rpp3d.transforms.labels import DeepSupervision, MaskImage, Regions, RemapLabels
from rpp3d.transforms.step import Intensity, StepParams

T = TypeVar("T")
_AXIS_BITS = np.array([1, 2, 4])


def final_dtype(given: DType, nodes: tuple[Node, ...], chosen: DType | None) -> DType:
    """Of an image."""
    if chosen or given.is_float:
        return chosen or given
    changes = any(
        isinstance(n.step, Intensity) or (isinstance(n.step, Lambda) and n.step.keys is None)
        for n in nodes
    )
    return arithmetic_type(given) if changes else given


class Run:
    def __init__(
        self,
        plan: list[Group | int],
        nodes: tuple[Node, ...],
        inputs: Inputs,
        current: DrawBlock,
        turn: int,
        dtype: DType | None,
    ) -> None:
        self._plan, self._nodes, self._inputs, self._trace = plan, nodes, inputs, current.trace
        self._round, self._turn = current, turn
        self._rows = slice(turn * inputs.count, (turn + 1) * inputs.count)
        self._batches = {key: readable(batch) for key, batch in inputs.batches.items()}
        self._labels = [key for key, role in inputs.roles.items() if role == "label"]
        self._dtypes = {key: batch.spec.dtype for key, batch in inputs.batches.items()}
        for key in inputs.channels:
            self._dtypes[key] = final_dtype(self._dtypes[key], nodes, dtype)
        self._with_channels: set[str] = set()

    def __call__(self) -> Any:
        scales = None
        for position, item in enumerate(self._plan):
            if isinstance(item, Group):
                self._group(item, self._is_last(position))
                continue
            step = self._nodes[item].step
            if isinstance(step, DeepSupervision):
                scales = step.scales
            elif isinstance(step, Lambda):
                self._function(step)
            else:
                with within(type(step).__name__):
                    self._label_step(step)
        results = {}
        for key, batch in self._batches.items():
            batch = self._batches[key] = self._converted(key, batch, self._dtypes[key])
            results[key] = as_given(self._inputs, key, batch.value, key in self._with_channels)
        if scales is not None:
            for key in self._need_labels("DeepSupervision"):
                values = label_steps.scaled(self._batches[key], scales)
                has_channels = key in self._with_channels
                results[f"{key}_scales"] = tuple(
                    as_given(self._inputs, key, v, has_channels) for v in values
                )
        return outputs(self._inputs, results)

    def _is_last(self, position: int) -> bool:
        return not any(
            isinstance(item, Group) or isinstance(self._nodes[item].step, Lambda)
            for item in self._plan[position + 1 :]
        )

    def _group(self, group: Group, is_last: bool) -> None:
        one, trace, count = group.map, self._trace, self._inputs.count * self._round.calls
        placement = None
        if one:
            placement = self._once(one, warp_args, one, self._nodes, trace, count).of(self._rows)
        shapes = trace.grids[one.steps[-1] + 1 if one else group.intensity[0]].shape
        # A list becomes a batch at a step that fixes the size, if no later one unfixes it.
        stacks = bool(
            one
            and one.fixes_size
            and all(len(s.shape) == 1 for s in trace.grids[one.steps[-1] + 1 :])
        )
        for key, src in self._batches.items():
            role = self._inputs.roles[key]
            if role == "image" and group.intensity:
                run = functools.partial(self._image, group, key, placement)
            elif one and placement:
                run = functools.partial(self._move, one, key, placement)
            else:
                continue
            dtype, results = self._dtype_after(group, key, is_last), []
            for rows, part, shape in parts(src, shapes, stacks):
                results.append(dst := new_batch(part.spec, shape, dtype))
                if not dst.spec.is_empty:
                    run(rows, part, dst)
            batch = self._batches[key] = joined(results, src, shapes, stacks)
            if role == "label" and one and (swaps := label_swaps(one.steps, self._nodes)):
                keys, values = self._once((one, role), exchanges, trace, swaps, count)
                relabel(batch, batch, keys, values[self._rows])

    def _once(self, key: Hashable, function: Callable[..., T], *arguments: Any) -> T:
        """What is the same for all calls of the round."""
        memo = self._round.memo
        if key not in memo:
            memo[key] = function(*arguments)
        value: T = memo[key]
        return value

    def _dtype_after(self, group: Group, key: str, is_last: bool) -> DType:
        dtype, role, one = self._batches[key].spec.dtype, self._inputs.roles[key], group.map
        if role == "label" and one:
            return label_steps.holding(dtype, one.fills["label"])
        if role == "map" or (one and one.exact and not group.intensity and not is_last):
            return dtype
        return self._dtypes[key] if is_last and group.writes_once else arithmetic_type(dtype)

    def _move(
        self, one: Map, key: str, placement: WarpArgs, rows: slice, src: Batch, dst: Batch
    ) -> None:
        role, placement = self._inputs.roles[key], placement.of(rows)
        steps = [self._nodes[index].step for index in one.steps]
        simple = one.exact and not any(
            isinstance(s, RandomRot90) or (n and isinstance(s, Pad)) for n, s in enumerate(steps)
        )
        # A plain copy knows no border but that of the whole array.
        simple = simple and (placement.box is None or one.border is None)
        simple = simple and src.spec.dtype == dst.spec.dtype
        if one.border or not simple:  # without either, a tiled copy takes any order
            src = to_c_order(src, dst)
            simple = simple and not axis_order_differs(src.spec, dst.spec)
        with within(key):
            if simple:
                copy_boxes(src, dst, placement, one.border, one.fills[role])
                return
            interpolation = {"image": one.interpolation, "label": "label", "map": "linear"}[role]
            resample(
                src,
                dst,
                placement,
                "exact" if one.exact else interpolation,
                one.kernel_border,
                one.fills[role],
                one.grid,
            )

    def _image(
        self,
        group: Group,
        key: str,
        placement: WarpArgs | None,
        rows: slice,
        src: Batch,
        dst: Batch,
    ) -> None:
        src = to_c_order(src, dst)
        passes, channels = image_passes(src.spec, dst.spec, group), self._inputs.channels[key]
        memo = (passes, channels.start, rows.start)
        tables = self._once(memo, self._tables, passes, src, rows, channels)
        tables.run(self._turn, src, dst, placement and placement.of(rows))

    def _tables(self, passes: ImagePasses, src: Batch, rows: slice, channels: slice) -> ImageTables:
        group, trace, calls, mirror = passes.chain.group, self._trace, self._round.calls, None
        drawn = {index: trace.drawn[index] for index in group.intensity if trace.drawn[index]}
        if rows.stop is not None or len(self._inputs.channels) > 1:
            drawn = {index: _part(values, rows, channels) for index, values in drawn.items()}
        for index in group.late_flips:
            bits = mirrored(trace, index, self._inputs.count * calls)[rows].dot(_AXIS_BITS)
            mirror = bits if mirror is None else mirror ^ bits
        return ImageTables(passes, src, calls, drawn, mirror, channels.start)

    def _need_labels(self, name: str) -> list[str]:
        if not self._labels:
            raise ArgumentError(f"{name} needs a label, and the batch has none")
        return self._labels

    def _label_step(self, step: Any) -> None:
        batches = self._batches
        if isinstance(step, MaskImage):
            if step.key not in self._labels:
                raise ArgumentError(f"the batch has no label named {step.key!r}")
            for key in self._inputs.channels:
                label_steps.mask(batches[step.key], self._own(key), step.channels, step.fill)
        for key in self._labels if isinstance(step, RemapLabels) else ():
            batches[key] = label_steps.remapped(
                batches[key], step.mapping, self._dtypes[key], self._is_own(key)
            )
        for key in self._labels if isinstance(step, Regions) else ():
            batches[key] = label_steps.as_regions(batches[key], step.regions)
            self._dtypes[key] = batches[key].spec.dtype
            self._with_channels.add(key)

    def _function(self, step: Lambda) -> None:
        for key in step.keys or self._inputs.channels:
            if key not in self._batches:
                raise ArgumentError(
                    f"Lambda names the key {key!r}, which is not a volume of the batch"
                )
            if key in self._inputs.channels:
                batch = self._batches[key]
                self._batches[key] = self._converted(key, batch, arithmetic_type(batch.spec.dtype))
            src = self._own(key)
            answers = [
                _answer(step, part) for _, part, _ in parts(src, src.spec.shape[:, 1:], False)
            ]
            self._batches[key] = joined(answers, src, src.spec.shape[:, 1:], False)

    def _is_own(self, key: str) -> bool:
        return self._batches[key] is not self._inputs.batches[key]

    def _own(self, key: str) -> Batch:
        """The key's batch, in memory that may be changed."""
        if not self._is_own(key):
            given = self._batches[key]
            gather(given, copy := result(given, None))
            self._batches[key] = copy
        return self._batches[key]

    def _converted(self, key: str, batch: Batch, dtype: DType) -> Batch:
        if batch.spec.dtype == dtype:
            return batch
        converted = result(batch, None, dtype=dtype)
        if key in self._labels:
            # A negative fill saturates to 0 in an unsigned type, but as a bool it would be true.
            fills = {g.map.fills["label"] for g in self._plan if isinstance(g, Group) and g.map}
            below = tuple(sorted(int(v) for v in fills if v < 0 and dtype.name == "bool"))
            relabel(batch, converted, below, np.zeros((1, len(below)), np.int64))
        else:
            run_chain(batch, converted, [])
        return converted


def _part(values: StepParams, rows: slice, channels: slice) -> StepParams:
    return {
        k: v[rows, channels] if v.ndim > 1 and v.shape[1] > 1 else v[rows]
        for k, v in values.items()
    }


def _answer(step: Lambda, given: Batch) -> Batch:
    answer = as_batch(
        step.function(given.value), given.spec.layout, "the result of a Lambda's function"
    )
    if (
        answer.spec.allocator is not given.spec.allocator
        or answer.spec.user_shape() != given.spec.user_shape()
    ):
        raise ArgumentError(
            f"a Lambda's function got shape {given.spec.user_shape()} on "
            f"{given.spec.allocator.device} "
            f"and gave {answer.spec.user_shape()} on {answer.spec.allocator.device}; it must "
            "keep both, and the framework"
        )
    return readable(answer)
