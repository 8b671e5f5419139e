"""Plans and runs the strided gather, the kernel behind every op that only moves voxels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, overlap
from rpp3d.arrays.results import empty_like
from rpp3d.arrays.spec import AXES, Spec, alignment_of, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import Columns, reciprocal
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.arrange import Axis, arrange, columns, is_transposed, single_axis
from rpp3d.kernels.copy.transpose import Transposition, is_worth_tiling, transposition

BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")  # as numbered in border.h

_MAX_BLOCK_ROWS = 1024
_MAX_ROW_GRAINS = 1024
_STREAMED_BYTES = 32 << 20  # a smaller result may stay in the cache for whoever reads it next
_NARROW_BYTES = 2**30  # below this, offsets and their sums fit in 32 bits

# The letters of the axes to mirror in all samples, or (N,3) flags for D, H and W.
Mirror = str | NDArray[np.bool_]


class Padding(NamedTuple):
    border: str = "constant"  # of the spatial axes; channels past the last are always fill
    fill: int = 0  # the bytes of the fill value, repeated to make eight


class _Plan(NamedTuple):
    launch: Launch
    slots: Ints | None  # (4,4): moves the columns C, D, H, W to the kernel's axes, if they differ
    mirror_bits: NDArray[np.uint8]  # of D, H and W
    alike: bool  # see ALIKE in gather_gpu.h


def gather(
    src: Batch,
    dst: Batch,
    *,
    mirror: Mirror = "",
    shift: Ints | None = None,
    shifted: str = "",
    padding: Padding | None = None,
    one_by_one: bool = False,
) -> None:
    """Fills dst: its voxel o is voxel o + shift of the mirrored src.

    `shift` has the columns C, D, H, W, and is zero on the axes that `shifted` does not name.
    Without `padding` every such voxel must lie in src. The two must not overlap.
    Arrays whose axes lie in different orders go through the tiled kernel, unless padded.
    """
    if dst.spec.is_empty:
        return
    fixed = mirror if isinstance(mirror, str) else None
    varies = shift is not None and len(shift) > 1
    plan = _plan(dst.spec, src.spec, fixed, shifted, padding, varies, one_by_one)
    if isinstance(plan, Transposition):
        plan(src, dst, None if isinstance(mirror, str) else mirror, shift)
        return
    if fixed is not None and shift is None and src.offsets is None and dst.offsets is None:
        plan.launch(src, dst)
        return
    if plan.alike and not isinstance(mirror, str):
        plan.launch(src, dst, trailer=mirror.dot(plan.mirror_bits).tobytes())
        return
    jobs: Columns = {}
    if not isinstance(mirror, str):
        jobs["mirror"] = mirror.dot(plan.mirror_bits)
    if shift is not None:
        jobs["shift"] = shift if plan.slots is None else shift.dot(plan.slots)
    if src.offsets is not None:
        jobs["src"] = src.offsets
    if dst.offsets is not None:
        jobs["dst"] = dst.offsets
    plan.launch.launch_with(jobs, src, dst)


def copied(x: Batch) -> Batch:
    """A dense and aligned copy of a batch."""
    gather(x, copy := empty_like(x))
    return copy


def copy_if_overlapping(x: Batch, out: Batch) -> Batch:
    """The input, copied first if writing the result could change it."""
    return copied(x) if overlap(x, out) else x


@cached_on_spec
def _plan(
    dst: Spec,
    src: Spec,
    mirror: str | None,
    shifted: str,
    padding: Padding | None,
    varies: bool,
    one_by_one: bool,
) -> _Plan | Transposition:
    # Mirroring any axis keeps all three apart, so that other flags never need another kernel.
    moved = shifted + ("" if mirror == "" else "DHW")
    uniform = not (varies or one_by_one) and all(
        spec.step is not None and len(spec.shape) == len(spec.strides) == 1 for spec in (src, dst)
    )
    whole = uniform and mirror is not None
    axes, unit = arrange(src, dst, moved, padding is not None, whole)
    if padding is None and is_transposed(axes, unit) and is_worth_tiling(src, dst):
        return transposition(dst, src, mirror, shifted, whole, one_by_one)
    if len(axes) > 4:
        whole = False
        axes, unit = arrange(src, dst, moved, padding is not None, whole)
    axes = [single_axis() for _ in range(4 - len(axes))] + axes
    slots = np.array([[axis.letter == letter for axis in axes] for letter in AXES], np.int64)
    mirror_bits = slots[1:].dot([1, 2, 4, 8]).astype(np.uint8)

    fields: dict[str, Any] = {
        name: columns(axes, name) for name in ("size", "extent", "src_stride", "dst_stride")
    }
    size = fields["size"]
    reach = np.maximum(fields["extent"] - 1, 0) * fields["src_stride"]
    fields |= {
        "src_begin": np.minimum(reach, 0).sum(axis=1),
        "src_end": np.maximum(reach, 0).sum(axis=1) + unit,
        "rows": size[:, :3].prod(axis=1) * (size[:, 3] > 0),
        "by_size1": reciprocal(size[:, 1]),
        "by_size2": reciprocal(size[:, 2]),
        "mirror": sum(int(mirror_bits["DHW".index(letter)]) for letter in mirror or ""),
    }
    border, fill = padding or Padding()
    borders = [BORDERS.index(border) * (axis.letter != "C") for axis in axes]
    shared: dict[str, Any] = {"fill": fill, "border": borders}
    if is_gpu(dst.allocator):
        macros, blocks, threads = _cut_for_gpu(src, dst, axes, unit, shifted, padding, fields)
    else:
        macros, blocks, threads = {}, _cut_for_cpu(unit, fields, shared), 0
        result_bytes = dst.shape.prod(axis=1).mean() * dst.count * dst.dtype.size
        shared["streams"] = result_bytes >= _STREAMED_BYTES
    variant = kernel("gather", UNIT=unit, PADDED=padding is not None, **macros)
    room = (variant.capacity - 1) * variant.struct("Job").itemsize
    alike = is_gpu(dst.allocator) and uniform and mirror is None and not shifted
    alike = alike and variant.capacity < dst.count <= room
    if alike:
        variant = variant._replace(macros=(*variant.macros, ("ALIKE", 1)))
        shared |= {"src_step": src.step, "dst_step": dst.step, "sample_blocks": blocks[0]}
        shared["by_sample_blocks"] = reciprocal(blocks[0])
        blocks = blocks * dst.count
    if not (whole or alike):
        fields |= {"src": src.offsets, "dst": dst.offsets}
    jobs = variant.jobs(1 if whole or alike else dst.count, fields)
    launch = Launch(dst.allocator, variant, shared, jobs, blocks, threads, one_by_one)
    in_place = all(axes[AXES.index(letter)].letter == letter for letter in shifted)
    return _Plan(launch, None if in_place else slots, mirror_bits, alike)


def _cut_for_cpu(unit: int, fields: dict[str, Any], shared: dict[str, Any]) -> Ints:
    row_bytes = max(int(fields["size"][:, 3].max()) * unit, 16)
    shared["block_rows"] = block_rows = max(CPU_BLOCK_BYTES // row_bytes, 1)
    shared["row_parts"] = row_parts = -(-row_bytes // CPU_BLOCK_BYTES)
    blocks: Ints = -(-fields["rows"] // block_rows) * row_parts
    return blocks


def _cut_for_gpu(
    src: Spec,
    dst: Spec,
    axes: list[Axis],
    unit: int,
    shifted: str,
    padding: Padding | None,
    fields: dict[str, Any],
) -> tuple[dict[str, Any], Ints, int]:
    """Picks the quickest of the modes in gather.hip that the strides allow."""
    size, rows, row = fields["size"], fields["rows"], axes[3]
    row_bytes = row.size * unit
    src_strides = fields["src_stride"] * (fields["extent"] > 1)
    dst_strides = fields["dst_stride"] * (size > 1)
    grain = alignment_of(unit, src.alignment, dst.alignment, src_strides, dst_strides)
    dst_alignment = alignment_of(dst.alignment, dst_strides[:, :3])
    src_alignment = alignment_of(src.alignment, src_strides[:, :3], row.extent * unit)
    dense = np.cumprod(size[:, :0:-1], axis=1)[:, ::-1] * unit
    consecutive = padding is None and (np.abs(row.src_stride) == unit).all()

    most: Ints | int = 2**30  # packs in a block, as far as its table of rows goes
    if not ((row.dst_stride == unit) | (row.size == 1)).all():
        mode, pitch, steps = "SCATTER", row.size, rows * row.size
    elif (
        consecutive
        and not (row.letter and row.letter in shifted)
        and grain == unit
        and (row.src_stride > 0).all()
        and alignment_of(src_alignment, dst_alignment, row_bytes) == 16
    ):
        mode, pitch, steps = "ALIGNED", row_bytes // 16, rows * row_bytes // 16
    elif ((fields["dst_stride"][:, :3] == dense) | (size[:, :3] == 1)).all():
        mode = "RAGGED" if consecutive and row_bytes.min() >= 16 else "DENSE"
        if padding and 16 <= row_bytes.min() <= row_bytes.max() <= _MAX_ROW_GRAINS * grain:
            mode = "MAPPED"
        pitch, steps = row_bytes, (rows * row_bytes + 31 - dst.alignment) // 16
        most = (_MAX_BLOCK_ROWS - 2) * pitch // 16
    else:
        pitch = (row_bytes + 31 - dst_alignment) // 16
        mode, steps, most = "ROWS", rows * pitch, (_MAX_BLOCK_ROWS - 2) * pitch

    # At least eight elements a thread; more where a block has a table of rows to pay for.
    packs = max(2, src.dtype.size // 2) if mode == "ALIGNED" else 8 if mode == "MAPPED" else 4
    threads = block_threads(dst, "gather", -(-int(steps.max()) // packs))
    block_packs = np.clip(most, 1, packs * threads)
    fields |= {"pitch": pitch, "by_pitch": reciprocal(pitch), "block_packs": block_packs}
    reach = max(
        (fields["src_end"] - fields["src_begin"]).max(),
        np.abs(dst_strides * (size - 1)).sum(axis=1).max(),
        steps.max() * 16,
    )
    macros = {"GRAIN": grain, "MODE": mode, "PACKS": packs, "WIDE": reach >= _NARROW_BYTES}
    macros["MAX_BLOCK_ROWS"] = _MAX_BLOCK_ROWS
    if mode == "MAPPED":
        macros["MAX_ROW_GRAINS"] = _MAX_ROW_GRAINS
    return macros, -(-steps * (rows > 0) // block_packs), threads
