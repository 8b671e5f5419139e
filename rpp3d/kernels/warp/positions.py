"""Plans and runs positions.hip, which takes points, boxes and vectors through a warp's map."""

from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends.kernel import MAX_THREADS, kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.scratch import uploaded
from rpp3d.kernels.warp.warp import Elastic, WarpArgs, shifted_by

_CPU_BLOCK = 1 << 12


class PositionMap(NamedTuple):
    """A warp's map for each sample, and the way in which things go through it."""

    args: WarpArgs
    grid: tuple[int, int, int] | None = None  # of its spline
    backward: bool = False  # from the result to the source, where the content goes the other way


def inverse_of(matrices: Floats) -> Floats:
    """The (N,3,4) affine maps that undo these."""
    try:
        linear = np.linalg.inv(matrices[:, :3, :3])
    except np.linalg.LinAlgError:
        raise ArgumentError("a drawn shear flattens the volume, so it cannot be undone") from None
    return np.concatenate([linear, -linear @ matrices[:, :3, 3:]], axis=2)


def move_rows(
    src: Batch,
    dst: Batch,
    flags: Batch,
    old_flags: Batch | None,
    are_boxes: bool,
    mapping: PositionMap,
    sizes: Ints,
) -> None:
    """Moves rows onto grids of `sizes`, and flags those in view there that also were before.

    Rows lie along H of their batches, and flags along W.
    """
    fields: dict[str, Any] = {"src": src.starts(), "src_stride": src.spec.strides, "size": sizes}
    fields |= {"count": src.spec.shape[:, 2], "columns": src.spec.shape[:, 3]}
    fields |= {"flags": flags.starts(), "low": -np.inf, "high": np.inf}
    if (box := mapping.args.box) is not None and not mapping.backward:
        fields |= {"low": box[:, 0], "high": box.sum(axis=1)}
    if old_flags:
        fields |= {"old_flags": old_flags.starts(), "old_flag_stride": old_flags.spec.strides[:, 3]}
    _run("BOXES" if are_boxes else "POINTS", mapping, fields, src, dst, flags, old_flags)


def turn_vectors(vectors: Batch, mapping: PositionMap) -> None:
    """Turns vectors that lie on the grid of the map's result, in place."""
    _run("VECTORS", mapping, _voxel_fields(vectors), vectors, vectors)


def find_inverse_field(field: Batch, mapping: PositionMap, sizes: Ints) -> None:
    """Writes what a warp must add to `inverse_of` the matrices, to undo a map onto `sizes`."""
    elastic: Any = mapping.args.elastic
    # A B-spline stays within its control points, so what lies further out stays outside.
    linear = abs(inverse_of(mapping.args.matrices)[:, :, :3])
    reach = (linear @ abs(elastic.points).max(axis=1)[:, :3, None])[:, :, 0] + 1
    fields = _voxel_fields(field) | {"low": -reach, "high": sizes + reach}
    _run("FIELD", mapping, fields, field, field)


def _voxel_fields(volume: Batch) -> dict[str, Any]:
    sizes = volume.spec.shape[:, 1:]
    return {"size": sizes, "by_size": reciprocal(sizes), "count": sizes.prod(axis=1)}


def _run(
    work: str,
    mapping: PositionMap,
    fields: dict[str, Any],
    src: Batch,
    dst: Batch,
    flags: Batch | None = None,
    old_flags: Batch | None = None,
) -> None:
    if dst.spec.is_empty:
        return
    spec, args, points = dst.spec, mapping.args, dst
    variant = kernel(
        "positions",
        WORK=work,
        SRC=ctype(src.spec.dtype),
        DST=ctype(spec.dtype),
        ELASTIC=mapping.grid is not None,
    )
    fields = fields | {"dst": dst.starts(), "dst_stride": spec.strides, "matrix": args.matrices}
    if not mapping.backward:
        fields["inverse"] = inverse_of(args.matrices)
    if elastic := args.elastic:
        points, offsets = uploaded(spec, elastic.points.tobytes()), np.arange(spec.count)
        fields |= {"bends": elastic.bends, "to_grid": elastic.to_grid}
        fields["points"] = offsets * elastic.points[0].nbytes
    jobs = variant.jobs(spec.count, fields)
    per_block = MAX_THREADS if is_gpu(spec.allocator) else _CPU_BLOCK
    shared = {"grid": mapping.grid or 0, "backward": mapping.backward, "per_block": per_block}
    shared["has_flags"] = old_flags is not None
    launch = Launch(spec.allocator, variant, shared, jobs, -(-jobs["count"] // per_block))
    launch(src, dst, flags or dst, points, old_flags or dst)


def sample_calls(allocator: MetaAllocator) -> None:
    elastic = Elastic(np.ones(1, bool), np.eye(3, 4)[None], np.zeros((1, 64, 4), np.float32))
    bent = PositionMap(shifted_by(0, 1)._replace(elastic=elastic), (4, 4, 4))
    sizes = np.ones((1, 3), np.int64)
    rows, volume = (
        as_batch(allocator.array(shape, "float32"), "NCDHW")
        for shape in ((1, 1, 1, 2, 6), (1, 3, 4, 4, 4))
    )
    move_rows(rows, rows, rows, None, False, PositionMap(shifted_by(0, 1)), sizes)
    move_rows(rows, rows, rows, None, True, bent, sizes)
    turn_vectors(volume, bent)
    find_inverse_field(volume, bent, sizes)
