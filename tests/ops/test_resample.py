import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import rpp3d

from support import needs
from support.contract import Contract, Op
from support.data import assert_same_bits, in_layout, noise
from support.targets import BFLOAT16
from support.warp_reference import MODES, positions, sample, turn

SOURCE, RESULT = (5, 6, 19), (9, 10, 35)
TURNS = np.array([turn(n, SOURCE, SOURCE) for n in range(3)])
INTERPOLATIONS = ("nearest", "linear", "cubic", "label")


def normal(shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def data(shape, interpolation):
    x = normal(shape)
    return x.round() + 0 if interpolation == "label" else x


def by_torch(x, shape, mode="trilinear", **options):
    torch = needs.module("torch")
    return torch.nn.functional.interpolate(torch.tensor(x), shape, mode=mode, **options).numpy()


def filtered(x, shape, interpolation="linear"):
    """Torch's 2-D antialiasing, over H and W and then over D, for a sample."""
    options = {"mode": f"bi{interpolation}", "antialias": True}
    x = by_torch(x.astype("f8"), shape[1:], **options).swapaxes(1, 2)
    return by_torch(x, (shape[0], shape[2]), **options).swapaxes(1, 2)


def field_of(shape):
    return 2 * normal((3, *shape))


def warp_by_field(x, rows, layout="NCDHW", **options):
    samples = x if type(x) is list else [x]
    spatial = slice(-3, None) if layout == "NCDHW" else slice(-4, -1)
    fields = [TARGET[0].put(field_of(tuple(s.shape[spatial]))) for s in samples]
    return rpp3d.warp(x, fields if type(x) is list else fields[0], layout=layout, **options)


TARGET = [None]


class TestContract(Contract):
    OPS = (
        Op(
            "warp_affine",
            lambda x, rows, **options: rpp3d.warp_affine(x, TURNS[rows], fill=2, **options),
            lambda s, n: np.stack(
                [
                    ndimage.affine_transform(c, TURNS[n], order=1, mode="grid-constant", cval=2)
                    for c in s
                ]
            ),
            lambda x, **options: rpp3d.warp_affine(x, np.eye(3), **options),
            tolerance=1e-5,
        ),
        Op(
            "warp",
            warp_by_field,
            lambda s, n: np.stack(
                [sample(c, np.indices(c.shape) + field_of(c.shape), "linear") for c in s]
            ),
            lambda x, **options: rpp3d.warp(x, x, **options),
            tolerance=1e-5,
        ),
        Op(
            "resize",
            lambda x, rows, **options: rpp3d.resize(x, (7, 4, 11), **options),
            lambda s, n: by_torch(s[None].astype("f8"), (7, 4, 11))[0],
            lambda x, **options: rpp3d.resize(x, (7, 4, 11), interpolation="area", **options),
            tolerance=1e-5,
        ),
        Op(
            "resize-antialias",
            lambda x, rows, **options: rpp3d.resize(x, (7, 4, 5), antialias=True, **options),
            lambda s, n: filtered(s, (7, 4, 5)),
            lambda x, **options: rpp3d.resize(x, (7, 4, -5), antialias=True, **options),
            tolerance=1e-5,
        ),
    )

    @pytest.fixture(autouse=True)
    def fields_go_to_the_target(self, target):
        TARGET[0] = target


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_each_interpolation_at_each_border(target, interpolation):
    x = data((3, 2, *SOURCE), interpolation)
    whole = np.array([[0, 0, 1, -4], [-1, 0, 0, 6], [0, 2, 0, 3]])
    flipped = np.array([[1, 0, 0, -2], [0, 1, 0, -2], [0, 0, -1, 25]])
    matrices = np.array([turn(0, SOURCE, RESULT), whole, flipped])
    for border in MODES:
        options = {"interpolation": interpolation, "border": border, "fill": -1}
        got = target.get(rpp3d.warp_affine(target.put(x), matrices, RESULT, **options))
        expected = sample(x[0, 1], positions(matrices[0], RESULT), interpolation, border, -1)
        np.testing.assert_allclose(got[0, 1], expected, atol=1e-5)
        for n in (1, 2):
            at = positions(matrices[n], RESULT)
            assert_same_bits(got[n, 1], sample(x[n, 1], at, "nearest", border, -1))


@given(
    st.tuples(*[st.integers(1, 12)] * 3),
    st.tuples(*[st.integers(1, 12)] * 3),
    st.sampled_from(INTERPOLATIONS),
    st.sampled_from(list(MODES)),
    st.integers(0, 999),
)
def test_maps_in_quarter_voxels_which_make_ties(target, source, shape, interpolation, border, seed):
    x = data((2, *source), interpolation)
    matrix = np.random.default_rng(seed).integers(-4, 5, (3, 4)) / 4 * (1, 1, 1, 3)
    got = rpp3d.warp_affine(
        target.put(x), matrix, shape, interpolation=interpolation, border=border
    )
    expected = sample(x[1], positions(matrix, shape), interpolation, border)
    np.testing.assert_allclose(target.get(got)[1], expected, atol=1e-5)


@given(st.tuples(*[st.integers(1, 45)] * 3), st.tuples(*[st.integers(1, 45)] * 3))
def test_nearest_resize_is_torchs(target, source, shape):
    x = normal((1, 1, source[0] % 7 + 1, *source[1:]))
    shape = (shape[0] % 7 + 1, *shape[1:])
    got = target.get(rpp3d.resize(target.put(x), shape, interpolation="nearest"))
    assert_same_bits(got, by_torch(x, shape, "nearest-exact"))


def test_cubic_antialiasing_is_torchs(target):
    x = normal((2, 13, 4, 300))
    for shape in ((5, 9, 270), (2, 4, 31)):
        got = rpp3d.resize(target.put(x), shape, interpolation="cubic", antialias=True)
        np.testing.assert_allclose(target.get(got), filtered(x, shape, "cubic"), atol=1e-5)


def test_integers_round_and_saturate_and_doubles_keep_their_digits(target):
    x, at = noise(SOURCE, "u1"), positions(TURNS[0], SOURCE)
    got = target.get(rpp3d.warp_affine(target.put(x), TURNS[0], interpolation="cubic"))
    assert got.dtype == x.dtype
    assert abs(got - sample(x, at, "cubic").clip(0, 255)).max() < 0.501
    got = target.get(rpp3d.warp_affine(target.put(x), TURNS[0], dtype="float64"))
    np.testing.assert_allclose(got, sample(x, at, "linear"), atol=1e-11)


def test_four_channels_last_in_a_batch_too_large_for_the_arguments(target):
    x = normal((20, 4, *SOURCE))
    got = rpp3d.warp_affine(target.put(in_layout(x, "NDHWC")), TURNS[1], layout="NDHWC")
    expected = [sample(c, positions(TURNS[1], SOURCE), "linear") for c in x[-1]]
    np.testing.assert_allclose(target.get(got)[-1], np.stack(expected, -1), atol=1e-5)


def test_labels_stay_labels(target):
    x = np.array([[[0, 0, 10, 10]]], np.int32)
    got = target.get(rpp3d.resize(target.put(x), (1, 1, 6), interpolation="label"))
    assert_same_bits(got, np.array([[[0, 0, 0, 10, 10, 10]]], np.int32))
    large = 614454277 + (normal(SOURCE) > 0).astype(np.int32)
    got = rpp3d.warp_affine(target.put(large), TURNS[0], interpolation="label")
    assert_same_bits(target.get(got), sample(large, positions(TURNS[0], SOURCE), "label"))


def test_nearest_resize_takes_the_centres(target):
    x = target.put(np.arange(6, dtype="f4").reshape(1, 1, 6))
    assert target.get(rpp3d.resize(x, (1, 1, 2), interpolation="nearest")).tolist() == [[[1, 4]]]


@pytest.mark.parametrize("dtype", ["f2", BFLOAT16])
def test_an_identity_warp_of_half_floats_is_exact(target, dtype):
    if dtype is BFLOAT16 and "cupy" in target.name:
        pytest.skip("CuPy has no bfloat16")
    x = noise((2, 3, 500), dtype)
    assert_same_bits(target.get(rpp3d.warp_affine(target.put(x), np.eye(4))), x)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_a_neighbour_without_weight_is_left_out(target, interpolation):
    x = normal((2, *SOURCE))
    x[:, 2, 3, 4], x[:, 3, 3, 8] = np.nan, np.inf
    options = {"interpolation": interpolation, "fill": np.nan}
    got = rpp3d.warp_affine(target.put(x), np.diag([1, 1, 0.5, 1]), (5, 6, 38), **options)
    np.testing.assert_array_equal(target.get(got)[..., ::2], x)


def test_a_quarter_turn_is_numpys(target):
    x = normal((2, *SOURCE))
    matrix = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 18]]
    got = target.get(rpp3d.warp_affine(target.put(x), matrix, (5, 19, 6)))
    assert_same_bits(got, np.rot90(x, 1, (2, 3)))


def test_positions_are_accurate_far_from_the_origin(target):
    x = normal((2, 1, 1, 2**20))
    matrix = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 26000.0123, 0.3]])
    got = target.get(rpp3d.warp_affine(target.put(x), matrix, (1, 1, 40)))
    expected = sample(x[1], positions(matrix, (1, 1, 40)), "linear")
    np.testing.assert_allclose(got[1], expected, atol=1e-5)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_wild_positions_read_only_the_volume(target, interpolation):
    whole = np.full((2, 9, 10, 23), 99, "f4")
    part = whole[:, 2:-2, 2:-2, 2:-2]
    part[...] = 1
    _, x = target.window(whole, part)
    for value in (np.nan, np.inf, -np.inf, 1e300, 2.0**31, -(2.0**31), 2.0**32 + 1, 2.0**27):
        for border in MODES:
            matrix = np.eye(3, 4)
            matrix[2, 2:] = value
            got = rpp3d.warp_affine(x, matrix, interpolation=interpolation, border=border)
            assert (target.get(got) == (border != "constant")).all()


def test_each_sample_has_its_own_field_which_out_may_overwrite(target):
    x, field = normal((2, 3, *SOURCE)), 2 * normal((2, 3, *SOURCE))[::-1].copy()
    out = target.put(field)
    rpp3d.warp(target.put(x), out, border="wrap", out=out)
    expected = sample(x[1, 2], np.indices(SOURCE) + field[1], "linear", "wrap")
    np.testing.assert_allclose(target.get(out)[1, 2], expected, atol=1e-5)


def test_lists_with_unlike_channels_sizes_or_nothing_in_them(target):
    x = [normal((2, *SOURCE)), normal((4, 3, 0, 5)), normal((2, 3, 4, 5))]
    shapes = [(2, 3, 4), (3, 3, 3), (0, 1, 1)]
    got = target.get(rpp3d.warp_affine(target.put(x), TURNS, shapes, fill=7))
    expected = sample(x[0][1], positions(TURNS[0], shapes[0]), "linear", fill=7)
    np.testing.assert_allclose(got[0][1], expected, atol=1e-5)
    assert_same_bits(got[1:], [np.full((4, 3, 3, 3), 7, "f4"), np.zeros((2, 0, 1, 1), "f4")])


def test_offsets_beyond_32_bits():
    x = np.zeros((1100, 2048, 2048), np.uint8)  # only the pages that are touched take memory
    x[-2:, -2:, -2:] = np.arange(8).reshape(2, 2, 2) * 8
    for shift, expected in ((0.5, 28), (1, 56)):
        matrix = np.c_[np.eye(3), np.array(x.shape) - 2 + shift]
        assert rpp3d.warp_affine(x, matrix, 1).item() == expected


X = np.zeros((2, 1, 3, 4, 5), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rpp3d.warp_affine(X, np.zeros((3, 3, 4))), "stack of 2"),
        (lambda: rpp3d.warp_affine(X, np.ones((4, 4))), "sample 0 has the last row"),
        (lambda: rpp3d.warp_affine(X, "eye"), "real numbers"),
        (lambda: rpp3d.warp_affine(X, np.eye(4), fill=-1), "uint8 cannot hold"),
        (lambda: rpp3d.warp_affine(X, np.eye(4), border="hard"), "border is 'hard'"),
        (lambda: rpp3d.warp_affine(X[:, :, :0], np.eye(4), 2, border="edge"), "empty along D"),
        (lambda: rpp3d.warp_affine(X > 0, np.eye(4)), "interpolation='label'"),
        (lambda: rpp3d.warp(X, np.zeros((2, 3, 4, 5, 3))), r"needs \(3, 3, 4, 5\)"),
        (lambda: rpp3d.warp(X, np.zeros((3, 3, 3, 4, 5))), "3 samples; expected 2"),
        (lambda: rpp3d.resize(X, 2, interpolation="label", antialias=True), "antialias=False"),
        (lambda: rpp3d.resize(X, 2.5), "integers"),
        (lambda: rpp3d.resize(X[:, :, :0], 2), "sample 0 is empty along D"),
        (lambda: rpp3d.resize(X, [[1, 2, 3], [3, 2, 1]]), "one batch cannot hold"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises(rpp3d.Error, match=message):
        call()
