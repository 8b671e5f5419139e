import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d.arrays.batch import as_batch
from rpp3d.kernels.filter import wide_blur
from rpp3d.kernels.filter.blur import MAX_RADIUS, Blur
from rpp3d.kernels.filter.low_resolution import LowResolution
from rpp3d.kernels.passes import Epilogue, no_stages
from rpp3d.kernels.pointwise import stages
from rpp3d.program.chain import plan_chain

from support import artefacts, needs
from support.contract import Contract, Op
from support.data import assert_same_bits, in_layout
from support.targets import BFLOAT16

MODES = {
    "constant": "constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
}
SIGMA = np.array([[1, 0.5, 1.2], [0, 1, 0.7], [0.8, 0, 0]])
SIZE = np.array([[3, 3, 3], [2, 1, 5], [4, 3, 2]])
SCALE = np.array([[0.5, 0.75, 0.6], [1, 0.3, 0.9], [0.01, 1, 0.5]])


def blurred(volume, sigma, radius=None, border="reflect", fill=0, truncate=3):
    return scipy.ndimage.gaussian_filter(
        volume.astype("f8"), sigma, mode=MODES[border], cval=fill, truncate=truncate, radius=radius
    )


def coarsened(volume, scale):
    small = [max(1, round(n * float(s))) for n, s in zip(volume.shape, scale, strict=True)]
    torch = needs.module("torch")
    resize = torch.nn.functional.interpolate
    down = resize(torch.tensor(volume.astype("f4"))[None, None], small, mode="nearest-exact")
    return resize(down, volume.shape, mode="trilinear")[0, 0].numpy()


def uniform(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


class TestContract(Contract):
    OPS = (
        Op(
            "gaussian_blur",
            lambda x, rows, **options: rpp3d.gaussian_blur(x, SIGMA[rows], **options),
            lambda x, n: np.stack([blurred(volume, SIGMA[n]) for volume in x]),
            lambda x, **options: rpp3d.gaussian_blur(x, -SIGMA, **options),
            tolerance=2e-5,
        ),
        Op(
            "low_resolution",
            lambda x, rows, **options: rpp3d.low_resolution(x, SCALE[rows], **options),
            lambda x, n: np.stack([coarsened(volume, SCALE[n]) for volume in x]),
            lambda x, **options: rpp3d.low_resolution(x, 2 * SCALE, **options),
            tolerance=2e-5,
        ),
        Op(
            "median_filter",
            lambda x, rows, **options: rpp3d.median_filter(x, SIZE[rows], **options),
            lambda x, n: scipy.ndimage.median_filter(x, (1, *SIZE[n])),
            lambda x, **options: rpp3d.median_filter(x, 8 * SIZE, **options),
            tolerance=0,
        ),
        Op(
            "sharpen",
            lambda x, rows, **options: rpp3d.sharpen(x, SCALE[rows, :2], **options),
            lambda x, n: np.stack(list(map(artefacts.sharpen, x, SCALE[n]))),
            lambda x, **options: rpp3d.sharpen(x, np.nan, **options),
            tolerance=1e-4,
        ),
        Op(
            "unsharp",
            lambda x, rows, **options: rpp3d.sharpen(x, 2, sigma=SIGMA[rows], **options),
            lambda x, n: np.stack([artefacts.sharpen(volume, 2, SIGMA[n]) for volume in x]),
            lambda x, **options: rpp3d.sharpen(x, sigma=-1, **options),
            tolerance=1e-4,
        ),
    )


@pytest.mark.parametrize("border", MODES)
@pytest.mark.parametrize("radius", [(3, 1, 3), (4, 2, 4), (5, 8, 7), (9, 40, 21)])
def test_blur_matches_scipy_at_every_border(target, border, radius):
    x = uniform(3, 35, 38)
    got = rpp3d.gaussian_blur(target.put(x), (2, 9, 3), radius=radius, border=border, fill=-2)
    close(target.get(got), blurred(x, (2, 9, 3), radius, border, -2))


@settings(max_examples=15)
@given(
    st.tuples(*[st.integers(1, 9)] * 3),
    st.tuples(*[st.sampled_from([0, 1e-30, 0.1, 0.5, 1.1, 2, 5])] * 3),
    st.sampled_from([0, 1.5, 4]),
    st.sampled_from(list(MODES)),
)
def test_any_blur_matches_scipy(target, shape, sigma, truncate, border):
    x = uniform(*shape)
    got = rpp3d.gaussian_blur(target.put(x), sigma, truncate=truncate, border=border, fill=3)
    close(target.get(got), blurred(x, sigma, None, border, 3, truncate))


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(1, 70)),
    st.tuples(*[st.sampled_from([0.5, 1]) | st.floats(0.01, 1)] * 3),
)
def test_any_low_resolution_matches_torch(target, shape, scale):
    x = uniform(*shape)
    close(target.get(rpp3d.low_resolution(target.put(x), scale)), coarsened(x, scale), 2e-5)


@pytest.mark.parametrize("shape", [(131, 2, 3), (2, 3, 300)])
def test_volumes_of_several_boxes(target, shape):
    x = uniform(*shape)
    for sigma in (1, 3):
        close(target.get(rpp3d.gaussian_blur(target.put(x), sigma)), blurred(x, sigma))
    close(target.get(rpp3d.low_resolution(target.put(x), 0.7)), coarsened(x, [0.7] * 3), 1e-4)


@pytest.mark.parametrize("border", MODES)
def test_planes_that_fill_the_tiles_of_a_gpu(target, border):
    x = uniform(34, 62, 60)
    x[20, 31, 2] = np.nan
    for radius in ((3, 2, 1), (2, 4, 4)):
        got = rpp3d.gaussian_blur(target.put(x), 2, radius=radius, border=border, fill=-2)
        close(target.get(got), blurred(x, 2, radius, border, -2))


@pytest.mark.parametrize("most", [3, 12, 70])
@pytest.mark.parametrize(("channels", "width"), [(2, 135), (3, 7), (7, 41), (11, 9)])
def test_channels_last_with_parameters_of_their_own(target, channels, width, most):
    x, rng = uniform(channels, 5, 9, width), np.random.default_rng(most)
    x[1, 2, 4, 3] = np.nan
    sigma, radius = rng.uniform(1, most, (channels, 3)), rng.integers(0, most + 1, (channels, 3))
    given, border = target.put(in_layout(x[None], "NDHWC")), list(MODES)[(channels + most) % 5]
    options = {"radius": radius[None], "border": border, "fill": 2, "layout": "NDHWC"}
    blurs = target.get(rpp3d.gaussian_blur(given, sigma[None], **options))[0]
    coarse = target.get(rpp3d.low_resolution(given, sigma[None] / most, layout="NDHWC"))[0]
    for c in range(channels):
        close(blurs[..., c], blurred(x[c], sigma[c], radius[c].tolist(), border, 2))
        if c != 1:  # torch spreads a NaN that has no weight
            close(coarse[..., c], coarsened(x[c], sigma[c] / most), 1e-4)


@pytest.fixture
def little_room(monkeypatch):
    """Wide blurs take the thinnest slabs, of one bundle at a time."""
    monkeypatch.setattr(wide_blur, "GPU_TEMPORARY_BYTES", 1)
    monkeypatch.setattr(wide_blur, "CPU_TEMPORARY_BYTES", 1)
    plan_chain.cache_clear()
    yield
    plan_chain.cache_clear()


def test_a_wide_blur_in_slabs(target, layout, little_room):
    x = [uniform(2, 19, 6, 40), uniform(2, 9, 7, 35)]
    got = rpp3d.gaussian_blur(target.put([in_layout(s, layout) for s in x]), 3, layout=layout)
    for one, sample in zip(target.get(got), x, strict=True):
        close(one, in_layout(blurred(sample, (0, 3, 3, 3)), layout))


def test_a_wide_blur_needs_little_memory():
    x = np.zeros((1, 2, 200, 200, 200), np.float32)
    out = rpp3d.gaussian_blur(x, 2)
    tracemalloc.start()
    rpp3d.gaussian_blur(x, 2, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak < x.nbytes / 6


def test_short_rows_and_fortran_order(target):
    x, values = uniform(1, 1, 9, 140, 4), (0.9, 0.4, 0.6)
    out = target.put(np.asfortranarray(np.zeros_like(x)))
    for one in (target.put(x), target.put(np.asfortranarray(x))):
        close(target.get(rpp3d.gaussian_blur(one, values))[0, 0], blurred(x[0, 0], values))
        rpp3d.low_resolution(one, values, out=out)
        close(target.get(out)[0, 0], coarsened(x[0, 0], values), 1e-4)


def test_many_planes_take_deeper_boxes():
    x = uniform(1, 20, 150, 2, 3)
    close(rpp3d.gaussian_blur(x, 1), blurred(x, (0, 0, 1, 1, 1)))
    close(rpp3d.low_resolution(x, 0.7)[0, 19], coarsened(x[0, 19], [0.7] * 3), 1e-4)


def test_each_channel_has_its_own_parameters(target):
    x, values = uniform(2, 3, 5, 6, 7), np.random.default_rng(1).uniform(0.3, 1, (2, 3, 3))
    blurs = target.get(rpp3d.gaussian_blur(target.put(x), values))
    coarse = target.get(rpp3d.low_resolution(target.put(x), values))
    for plane in np.ndindex(2, 3):
        close(blurs[plane], blurred(x[plane], values[plane]))
        close(coarse[plane], coarsened(x[plane], values[plane]))


def test_a_large_radius_on_a_list_with_an_empty_sample(target):
    x = [uniform(2, 3, 4, 5), uniform(1, 0, 4, 5), uniform(1, 6, 2, 9)]
    got = target.get(rpp3d.gaussian_blur(target.put(x), 3))
    for one, sample in zip(got, x, strict=True):
        close(one, blurred(sample, (0, 3, 3, 3)))


@pytest.mark.parametrize("radius", [(1, 0, 2), (2, 5, 1), (1, 9, 0)])
def test_a_nan_spreads_only_as_far_as_the_radius(target, radius):
    x = uniform(12, 22, 12)
    x[5, 10, 6] = np.nan
    got = target.get(rpp3d.gaussian_blur(target.put(x), 2, radius=radius))
    assert np.isnan(got).sum() == np.prod(2 * np.array(radius) + 1)
    close(got, blurred(x, 2, radius))


def test_neutral_parameters_copy(target):
    x = uniform(4, 5, 6)
    x[1, 2, 3], x[2, 2, 2] = np.inf, -np.inf
    assert_same_bits(target.get(rpp3d.gaussian_blur(target.put(x), 0, radius=600)), x)
    assert_same_bits(target.get(rpp3d.low_resolution(target.put(x), 1)), x)


@pytest.mark.parametrize(
    ("given", "wanted", "error"), [("u1", None, 0.501), ("f2", "f4", 1e-4), ("f8", None, 1e-12)]
)
def test_dtypes(target, given, wanted, error):
    x = (uniform(4, 5, 8) * 255).astype(given)
    got = target.get(rpp3d.gaussian_blur(target.put(x), 1, dtype=wanted))
    assert got.dtype == (wanted or given)
    assert abs(got - blurred(x, 1)).max() <= error
    got = target.get(rpp3d.low_resolution(target.put(x), 0.6, dtype=wanted))
    assert got.dtype == (wanted or given)
    assert abs(got - coarsened(x, [0.6] * 3)).max() <= max(error, 1e-3)


def test_big_endian_to_bfloat16():
    x = (uniform(4, 5, 8) * 1000).astype(">i2")
    close(rpp3d.gaussian_blur(x, 1, dtype=BFLOAT16).astype("f4"), blurred(x, 1), 2**-8)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gaussian_blur", {"sigma": [[1, 1, 1], [1, np.nan, 1]]}, "nan along H of sample 1"),
        ("gaussian_blur", {"sigma": [1, 1]}, r"sigma has shape \(2,\)"),
        ("gaussian_blur", {"sigma": np.ones((2, 4, 3))}, r"\(2, 3, 3\) by sample and channel"),
        ("gaussian_blur", {"sigma": "1"}, "sigma must be a number"),
        ("gaussian_blur", {"sigma": np.inf}, "sigma is inf along D; it must be finite"),
        ("gaussian_blur", {"sigma": 1e30}, "at most 512"),
        ("gaussian_blur", {"sigma": 1, "radius": MAX_RADIUS + 1}, "at most 512"),
        ("gaussian_blur", {"sigma": 1, "radius": -1}, "radius holds -1"),
        ("gaussian_blur", {"sigma": 1, "radius": 1.5}, "radius must hold integers"),
        ("gaussian_blur", {"sigma": 1, "truncate": -1}, "truncate is -1"),
        ("gaussian_blur", {"sigma": 1, "border": "mirror"}, "expected one of constant"),
        ("gaussian_blur", {"sigma": 1, "fill": [1, 2]}, "fill must be one number"),
        ("gaussian_blur", {"sigma": 1, "dtype": bool}, "bool cannot hold"),
        ("low_resolution", {"scale": 0}, "scale is 0 along D"),
        ("low_resolution", {"scale": (1, 1, 1.5)}, "scale is 1.5 along W"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(rpp3d.Error, match=message):
        getattr(rpp3d, name)(uniform(2, 3, 4, 4, 4), **arguments)


def test_a_pass_refuses_a_radius_that_it_was_not_planned_for():
    x, out = (as_batch(uniform(4, 4, 4), "NCDHW") for _ in range(2))
    blur = Blur(x.spec, out.spec, no_stages(x.spec, out.spec), 3, "reflect")
    for radius in (-1, 4):
        with pytest.raises(rpp3d.Error, match=f"radius is {radius}"):
            blur((x, out), {}, np.ones((1, 3)), np.array([[1, radius, 1]]))


@pytest.mark.parametrize("radius", [3, 9, None], ids=["blur", "wide-blur", "low_resolution"])
def test_a_pass_mirrors_applies_its_chain_and_measures(target, layout, radius, little_room):
    x = uniform(1, 4, 18, 35, 13)
    x[0, 3, :10] = 0
    planes, mirrors = np.array([3, 0, 2]), [(0, 2), (1,), ()]
    flipped = x.copy()
    for plane, axes in zip(planes, mirrors, strict=True):
        flipped[0, plane] = np.flip(x[0, plane], axes)
    arrays = flipped, np.full_like(x, 7)
    src, dst = (as_batch(target.put(in_layout(a, layout)), layout) for a in arrays)
    moments = as_batch(target.put(np.zeros((1, 400, 6))), "NCDHW")
    chain = [stages.scale_shift(2, 0), stages.gaussian_noise(np.array([5], np.uint64), 0.1, 0)]
    epilogue = Epilogue(
        stages.chain_macros([stage.kind for stage in chain], "f32"), 48, partial=True
    )
    if radius is None:
        run, parameters = LowResolution(src.spec, dst.spec, epilogue), (SCALE,)
    else:
        run = Blur(src.spec, dst.spec, epilogue, radius, "reflect")
        parameters = (SIGMA, np.full((3, 3), radius))
    lanes = {
        "mirror": [sum(1 << axis for axis in axes) for axes in mirrors],
        "on": [1, 3, 4],
        "measure": [2, 1, 0],
        "p": [[np.ravel(value)[0] for stage in chain for value in stage.values]],
    }

    def by_plane(values):
        rows = np.ones((4, *np.shape(values)[1:]), np.asarray(values).dtype)
        rows[planes] = values
        return rows

    columns = {f"lane.{name}": by_plane(values)[:, None] for name, values in lanes.items()}
    columns["lane.on"][1] = columns["lane.measure"][1] = 0  # which leaves that plane out
    run((src, dst, moments), columns, *map(by_plane, parameters))

    got = np.moveaxis(target.get(dst.value), layout.index("C"), 1)[0]
    noise = rpp3d.gaussian_noise(np.zeros_like(x), 0.1, seed=[5])[0]
    assert (got[1] == 7).all()
    for job, plane in enumerate(planes):
        volume = x[0, plane]
        plain = blurred(volume, SIGMA[job], radius) if radius else coarsened(volume, SCALE[job])
        expected = (2 * plain, 2 * plain + noise[plane], plain)[job]
        close(got[plane], np.flip(expected, mirrors[job]), 1e-4)
    rows = target.get(moments.value)[0]
    assert not rows[0].any()
    assert not rows[1 + run.blocks[0] :][: 2 * run.blocks[0]].any()
    for job, values in ((3, got[3][got[3] != 0].astype("f8")), (0, got[0].astype("f8"))):
        blocks = rows[1 + job * run.blocks[0] :][: run.blocks[0]]
        count, pivot, total, squares, low, high = blocks[blocks[:, 0] > 0].T
        assert (count.sum(), low.min(), high.max()) == (values.size, values.min(), values.max())
        close((total + count * pivot).sum(), values.sum())
        close((squares + pivot * (2 * total + count * pivot)).sum(), (values**2).sum())
