"""Passes of pointwise.hip with a single stage, which needs no statistics and so no chain."""

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.kernels.elements import arithmetic_type, ctype, exact_type
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import artefact_stages, stages
from rpp3d.kernels.pointwise.pointwise import Pointwise, choose_walk
from rpp3d.kernels.pointwise.stages import Kind, Position, chain_macros, scale_shift


def apply_stage(
    src: Batch, dst: Batch, kind: Kind, values: Floats, on: Flags | None = None
) -> None:
    """dst = stage(src), in the samples that are `on`. `values` are its parameters, (N, 1, K)."""
    one = _plan(dst.spec, src.spec, kind, exact_type(src.spec.dtype, dst.spec.dtype), False)
    columns = one.planes.located(src, dst) | {"lane.p": one.planes.by_lane(values)}
    if on is not None:
        columns["lane.on"] = one.planes.by_job(on[:, None])
    one((src, dst), columns)


def blend(
    first: Batch,
    second: Batch,
    dst: Batch,
    kind: Kind,
    values: Floats,
    partners: Ints | None = None,
) -> None:
    """dst = first + share · (second − first), where the stage turns a 1 into the share.

    The two have the same strides and alignment. Each sample takes that of `second` which `partners`
    names, or else its own. A share of 0 or 1 copies a voxel exactly.
    """
    one = _plan(dst.spec, first.spec, kind, arithmetic_type(first.spec.dtype, dst.spec.dtype), True)
    columns = one.planes.located(first, dst) | {"lane.p": one.planes.by_lane(values)}
    starts = second.starts() if partners is None else second.starts()[partners]
    columns["second"] = one.planes.by_job(starts - first.starts())
    one((first, dst, dst, second), columns)


@cached_on_spec
def _plan(dst: Spec, src: Spec, kind: Kind, real: DType, blends: bool) -> Pointwise:
    epilogue = Epilogue(chain_macros([kind], ctype(real)), lane=(("on", 1),), partial=not blends)
    walk = choose_walk(src, dst, bool(kind.position), kind.position is Position.COORDINATES)
    return Pointwise(src, dst, epilogue, walk, blends=blends)


def sample_calls(allocator: MetaAllocator) -> None:
    x, y = (as_batch(allocator.array((2, 1, 8, 8, 8), "float32"), "NCDHW") for _ in range(2))
    blend(x, x, y, scale_shift(0, 1).kind, np.zeros((1, 1, 2)))
    seeds, boxes, numbers = np.ones(1, np.uint64), np.ones((1, 1, 2, 3)), np.ones((1, 1))
    window = stages.window(shape := x.spec.shape[:, 1:], boxes[:, :, 0], boxes[:, :, 0], 1)
    rare = [
        stages.under_window(window, stages.gamma(1, False)),
        stages.cutout_noise(boxes, boxes, seeds, False),
        stages.piecewise_linear(1, np.ones(10)),
        *stages.to_landmarks(range(11), range(11), False, False),
        artefact_stages.poisson_noise(seeds, numbers, False),
        artefact_stages.spikes(shape, boxes[..., 0], boxes),
        artefact_stages.spectrum_mask(shape[0], boxes[0, 0], 1, 1),
        artefact_stages.paint_label(seeds, np.ones((2, 2)), boxes[0]),
    ]
    epilogue = Epilogue(chain_macros([own.kind for own in rare], "f32"), moments=0)
    Pointwise(x.spec, y.spec, epilogue, choose_walk(x.spec, y.spec, True, True)).launches[0].load()
    last = as_batch(allocator.array((1, 128, 128, 128, 3), "float32"), "NDHWC").spec
    epilogue = Epilogue(chain_macros([scale_shift(0, 1).kind], "f32"))
    Pointwise(last, last, epilogue, choose_walk(last, last, True, False, 1)).launches[0].load()
