"""A spatial map and the stages that ride on it, and the passes that they make over each volume."""

import functools
from dataclasses import dataclass, field

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint
from rpp3d.arrays.spec import with_channels
from rpp3d.backends.launch import is_gpu
from rpp3d.errors import within
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Flags, Ints, integers
from rpp3d.kernels.copy.gather import Padding, gather
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.labels.bounds import lowest_keys, lowest_values
from rpp3d.kernels.labels.lookup import relabeller
from rpp3d.kernels.scratch import uploaded
from rpp3d.kernels.warp.antialias import RADII
from rpp3d.kernels.warp.axis_order import axis_order_differs, c_order_pays
from rpp3d.kernels.warp.warp import WarpArgs
from rpp3d.program.antialias import plan_antialias
from rpp3d.program.buffers import result_like
from rpp3d.program.chain import plan_chain
from rpp3d.program.drawn import DrawBlock
from rpp3d.program.explain import chain_words, map_words, sized
from rpp3d.program.maps import SpatialMap, exchanges, label_swaps
from rpp3d.program.ops import ResampleOp, StageOp, Swaps, keys_with
from rpp3d.program.planner import C_ORDER, Planner, State
from rpp3d.program.positions import plan_positions
from rpp3d.program.riders import Rider, bind, channels_of, optional_bits, riders_of
from rpp3d.program.roles import IMAGE, LABEL, MINIMUM
from rpp3d.program.schedule import ChainForm


@dataclass(eq=False)
class Group:
    """A map and then ops on intensities. Flips that came after those are part of the map."""

    spatial_map: SpatialMap | None
    stage_ops: list[StageOp] = field(default_factory=list)
    late_flips: list[ResampleOp] = field(default_factory=list)

    def recomputes(self, key: str) -> bool:
        return bool(self.spatial_map) or any(op.computes(key) for op in self.stage_ops)

    def plan(self, planner: Planner) -> None:
        for key, slot in planner.slots.items():
            riders = riders_of(key, self.stage_ops, planner)
            if riders or self.spatial_map:
                with within(str(key)):
                    self._plan_volume(key, riders, planner)
            if slot.role is LABEL and self.spatial_map and (swaps := label_swaps(self.spatial_map)):
                planner.write(key, ["swap labels"], None, functools.partial(_swap_labels, swaps))
        if self.spatial_map:
            plan_positions(self.spatial_map, planner)

    def _plan_volume(self, key: str, riders: list[Rider], planner: Planner) -> None:
        slot, spatial_map, options = planner.slots[key], self.spatial_map, planner.context.options
        images = keys_with(IMAGE, planner.roles)
        form = ChainForm(
            tuple(kind for rider in riders for kind in rider.op.kinds),
            warp=(None,) * bool(spatial_map),
            optional=optional_bits(riders),
            mirrored=bool(self.late_flips and riders),
            first_channel=channels_of(key, images, planner).start if riders else 0,
            on_cpu=not is_gpu(slot.spec.allocator),
        )
        given = spatial_map.fills[slot.role] if spatial_map else 0
        fill, is_lowest = (0, True) if isinstance(given, str) else (given, False)
        result = self._result(key, form, fill, planner)
        src, dst = slot.spec, result.spec
        planner.note_negatives(key, [fill])
        if dst.is_empty:
            planner.write_empty(key, result)
            return
        if spatial_map:
            pattern = None if is_lowest else fill_pattern(fill, dst.dtype)
            how = spatial_map.interpolation_of(key, slot.role, options.label_interpolation)
            if spatial_map.antialias and how in RADII:
                plan_antialias(key, spatial_map.ops[0].name, how, result, planner)
                return
            if not riders and self._plan_gather(key, spatial_map, result, pattern, planner):
                return
            border, ties = spatial_map.kernel_border, spatial_map.has_ties and how == "nearest"
            form = form._replace(warp=(how, border, pattern, spatial_map.grid, ties))
        chain = plan_chain(dst, src, form)
        values = functools.partial(bind, chain, riders, self.late_flips, dst)
        unchanged = None if riders else chain.bind([])[0]
        are_known = planner.outline.is_windowed and planner.position == 0

        def launch(src: Batch, dst: Batch, state: State) -> None:
            block, call = state.block, state.call
            warp = [warp_args(spatial_map, block)[call]] if spatial_map else []
            if is_lowest:
                warp[0] = warp[0]._replace(fills=_lowest(key, src, state, are_known))
            chain(src, dst, unchanged or block.once(values, values)[call], *warp)

        owners = [rider.op.name for rider in riders for _ in rider.op.kinds]
        words = ["find each channel's minimum"] * (is_lowest and not are_known)
        words += chain_words(chain, spatial_map, owners, dst, planner)
        planner.write(key, words, result, launch)

    def _result(self, key: str, form: ChainForm, fill: float, planner: Planner) -> Blueprint:
        slot, spatial_map = planner.slots[key], self.spatial_map
        dtype = slot.role.resampled_dtype(slot.spec.dtype, fill)
        if slot.role is IMAGE:
            # Passes after the head read the result back, which must not be rounded before them.
            if not (form.schedule.barriers or planner.is_needed_later(key)):
                dtype = slot.final
            elif spatial_map and spatial_map.is_exact and not form.kinds:
                dtype = slot.spec.dtype
        if not spatial_map:
            return result_like(slot.spec, dtype)
        own, *others = planner.outline.sizes_from(planner.position)
        # A list becomes a batch at a step that fixes the size, if no later one unfixes it.
        stacks = spatial_map.fixes_size and all(len(sizes) == 1 for sizes in others)
        is_list = len(own) > 1 or (planner.context.may_be_list and slot.spec.is_list and not stacks)
        return result_like(slot.spec, dtype, own, is_list=is_list)

    def _plan_gather(
        self,
        key: str,
        spatial_map: SpatialMap,
        result: Blueprint,
        fill: int | None,
        planner: Planner,
    ) -> bool:
        """Plans a plain copy, if the map is only flips and shifts by whole voxels."""
        src, dst, border = planner.slots[key].spec, result.spec, spatial_map.border
        is_first = not any(planner.outline.sizes[: planner.position])
        if (
            not spatial_map.is_exact
            or fill is None
            or any(op.swaps_axes for op in spatial_map.ops)
            or src.dtype != dst.dtype
            # A padding copy knows no border but that of the whole array, and no other axis order.
            or spatial_map.boxed
            or (border and planner.outline.is_windowed and is_first)
            or (border and axis_order_differs(src, dst) and not c_order_pays(src, dst))
        ):
            return False
        if border and c_order_pays(src, dst):
            planner.copy(key, C_ORDER)
        padding = Padding(border, fill) if border else None
        shifted = SPATIAL if border or (src.shape != dst.shape).any() else ""
        last = src.shape[:, 1:] - 1

        def boxes(block: DrawBlock) -> list[tuple[Flags, Ints | None]]:
            found = []
            for args in warp_args(spatial_map, block):
                flags, shift = args.matrices.diagonal(0, 1, 2) < 0, None
                if shifted:
                    offset = args.matrices[:, :, 3].astype(np.int64)
                    start = integers(np.where(flags, last - offset, offset), "the shift of a crop")
                    shift = with_channels(0, start)
                found.append((flags, shift))
            return found

        def launch(src: Batch, dst: Batch, state: State) -> None:
            flags, shift = state.block.once(boxes, boxes)[state.call]
            gather(src, dst, mirror=flags, shift=shift, shifted=shifted, padding=padding)

        planner.write(key, [sized(map_words(spatial_map, "exact"), dst, planner)], result, launch)
        return True


def warp_args(spatial_map: SpatialMap, block: DrawBlock) -> list[WarpArgs]:
    """The map's values for each call of a block, which all volumes share."""
    if (first := spatial_map.ops[0]) not in block.tables:
        args = spatial_map.warp_args(block.drawn)
        block.tables[first] = list(map(args.of, block.by_call())) if block.calls > 1 else [args]
    found: list[WarpArgs] = block.tables[first]
    return found


def _lowest(key: str, src: Batch, state: State, are_known: bool) -> Batch:
    """The minima of a map's input. A loader that reads only boxes leaves them in the block."""
    if not are_known:
        return lowest_values(src)
    rows = state.block.by_call()[state.call]
    return uploaded(src.spec, lowest_keys(state.block.tables[MINIMUM, key][rows]))


def _swap_labels(swaps: dict[ResampleOp, Swaps], label: Batch, _: Batch, state: State) -> None:
    block = state.block
    keys, values = block.once(tuple(swaps), lambda _: exchanges(block.drawn, swaps))
    count = label.spec.count
    own = values[state.call * count : (state.call + 1) * count]
    relabeller(label.spec, label.spec, keys, own)(label, label)
