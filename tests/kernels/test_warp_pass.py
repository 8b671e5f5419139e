"""What pipelines use of the warp beyond the public functions."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from rpp3d.arrays.batch import as_batch
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.reduce.statistics import MOMENTS_BYTES
from rpp3d.kernels.warp.warp import Elastic, Warp, WarpArgs

from support.warp_reference import positions, sample, turn

SOURCE, RESULT, GRID = (9, 12, 30), (10, 18, 35), (4, 5, 7)
FLIP = np.array([[1.0, 0, 0, -1], [0, -1, 0, 13], [0, 0, -1, 31]])
MATRICES = np.array([turn(0, SOURCE, RESULT), FLIP, turn(1, SOURCE, RESULT), FLIP])
EXACT = np.array([False, True, False, True])


def hard(volume, at, interpolation, fill):
    last = np.array(volume.shape)[:, None, None, None] - 1
    inside = ((at >= -0.5) & (at <= last + 0.5)).all(axis=0)
    return np.where(inside, sample(volume, at.clip(0, last), interpolation, "edge"), fill)


def spline(points, to_grid):
    at = positions(to_grid, RESULT).reshape(3, -1)
    bases = [
        BSpline.design_matrix(g.clip(0, n - 3), np.arange(-3.0, n + 1), 3).toarray()
        for g, n in zip(at, GRID, strict=True)
    ]
    return np.einsum("vi,vj,vk,ijka->av", *bases, points, optimize=True).reshape(3, *RESULT)


@pytest.mark.parametrize("border", ["constant", "hard"])
def test_labels_in_a_box_with_a_fill_that_the_source_cannot_hold(target, border):
    x = np.random.default_rng(0).integers(0, 4, (4, 1, *SOURCE), np.uint8)
    box = np.array([[[1, 2, 3], [7, 9, 20]]] * 2 + [[[1, 2, 3], [7, 0, 20]]] * 2)
    given, out = target.put(x), target.put(np.zeros((4, 1, *RESULT), "i2"))
    src, dst = as_batch(given, "NCDHW"), as_batch(out, "NCDHW")
    warp = Warp(src.spec, dst.spec, "label", border, fill_pattern(-1, dst.spec.dtype), None)
    warp.run(src, dst, WarpArgs(MATRICES, EXACT, box))
    got = target.get(out)
    for n in range(2):
        part = x[n, 0, 1:8, 2:11, 3:23].astype("i2")
        at = positions(MATRICES[n], RESULT) - box[n, 0, :, None, None, None]
        if border == "hard":
            np.testing.assert_array_equal(got[n, 0], hard(part, at, "label", -1))
        else:
            np.testing.assert_array_equal(got[n, 0], sample(part, at, "label", fill=-1))
    assert (got[2:] == -1).all()


def test_an_elastic_warp_with_a_chain_and_moments(target):
    rng = np.random.default_rng(0)
    x = rng.integers(-100, 100, (4, 2, *SOURCE), np.int16)
    bends, points = np.array([True, False, False, True]), rng.normal(0, 2, (4, *GRID, 3))
    to_grid = np.array([turn(n, (2, 3, 5), RESULT, 0.15) for n in range(4)])
    to_grid[3] = np.diag([0.1, 0.15, 0.13, 1])[:3]
    given, out = target.put(x), target.put(np.zeros((4, 2, *RESULT), "f4"))
    src, dst = as_batch(given, "NCDHW"), as_batch(out, "NCDHW")
    epilogue = Epilogue(stages.chain_macros([stages.scale_shift(1, 0).kind], "f32"), 0)
    warp = Warp(
        src.spec, dst.spec, "linear", "hard", fill_pattern(5, dst.spec.dtype), epilogue, GRID
    )
    moments = target.put(np.zeros((4, warp.blocks[0], warp.planes.lanes, MOMENTS_BYTES // 8)))
    columns = {"lane.src": warp.planes.offsets(src.spec, src.starts())[:, ::-1]}
    for name, value in {"on": [[1, 0]], "p": [[[2, 3]]], "measure": [[1]]}.items():
        columns[f"lane.{name}"] = np.array(value)
    padded = np.pad(points.reshape(4, -1, 3), [(0, 0), (0, 0), (0, 1)]).astype(np.float32)
    args = WarpArgs(MATRICES, EXACT, elastic=Elastic(bends, to_grid, padded))
    warp((src, dst, as_batch(moments, "NCDHW")), columns, args)
    got = target.get(out)
    for n in range(4):
        at = positions(MATRICES[n], RESULT) + bends[n] * spline(points[n], to_grid[n])
        expected = [hard(x[n, 1], at, "linear", 5) * 2 + 3, hard(x[n, 0], at, "linear", 5)]
        np.testing.assert_allclose(got[n], expected, atol=2e-3)
    count, pivot, total, _, low, high = np.moveaxis(target.get(moments), -1, 0)
    flat = got.reshape(4, 2, -1).astype("f8")
    np.testing.assert_allclose((count * pivot + total).sum(1), flat.sum(2), atol=0.5)
    np.testing.assert_array_equal([low.min(1), high.max(1)], [flat.min(2), flat.max(2)])
