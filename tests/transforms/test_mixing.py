import numpy as np
import pytest
import scipy.stats

import rpp3d
from rpp3d import Draw, Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import loading
from support.data import arranged, assert_same_bits, in_layout

SHAPE = (6, 2, 5, 6, 8)


def batch_of(shape=SHAPE):
    rng = np.random.default_rng(0)
    return {
        "image": rng.normal(size=shape).astype("f4"),
        "label": rng.integers(2**60, 2**60 + 5, (shape[0], 1, *shape[2:])),
        "weight": rng.random(shape).astype("f2"),
    }


def mixed(name, v, x, is_label=False):
    expected = x.copy()
    for n, partner in enumerate(v["order"].argsort() if v else ()):
        if v["on"][n] and name == "CutMix":
            box = (slice(None), *map(slice, v["start"][n], v["start"][n] + v["size"][n]))
            expected[n][box] = x[partner][box]
        elif v["on"][n] and is_label:
            expected[n] = x[n if v["share"][n] >= 0.5 else partner]
        elif v["on"][n]:
            expected[n] = v["share"][n] * x[n] + (1 - v["share"][n]) * x[partner]
    return expected


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("form", ["array", "list", "padded"])
def test_all_volumes_are_mixed_with_one_partner(target, layout, name, form):
    batch, forms = (
        batch_of(),
        {"array": np.asarray, "list": list, "padded": lambda x: arranged(x, form)},
    )
    given = {key: target.put(forms[form](in_layout(x, layout))) for key, x in batch.items()}
    pipe = Pipeline([getattr(T, name)(p=0.8)], seed=0, layout=layout, roles={"weight": "map"})
    draw = Draw.from_json(pipe.draw(given).to_json())
    for key, result in pipe.apply(draw, given).items():
        got = np.stack(target.get(result))
        expected = in_layout(mixed(name, draw.steps[0][1], batch[key], key == "label"), layout)
        assert got.dtype == expected.dtype and (got != in_layout(batch[key], layout)).any()
        if key == "label" or name == "CutMix":
            assert_same_bits(got, expected)
        np.testing.assert_allclose(got, expected, atol=1e-3 if key == "weight" else 1e-6)


def test_soft_labels_are_the_mixed_channels(target):
    label = np.random.default_rng(0).integers(0, 3, (6, 1, 4, 5, 6), "u1")
    pipe = Pipeline([T.OneHot(3), T.MixUp(2, soft_labels=True)], seed=0)
    batch = {"image": target.put(label), "label": target.put(label)}
    got = pipe.apply(draw := pipe.draw(batch), batch)
    one_hot = np.concatenate([label == k for k in range(3)], 1).astype("f4")
    for key, x in (("label", one_hot), ("image", label.astype("f4"))):
        assert target.get(got[key]).dtype == "f4"
        np.testing.assert_allclose(
            target.get(got[key]), mixed("MixUp", draw.steps[1][1], x), atol=1e-6
        )


def test_calls_that_are_drawn_ahead_mix_within_their_own_batch(tmp_path):
    Pipeline([T.OneOf([T.MixUp(0.5), T.CutMix()], p=0.3)], seed=0).save(tmp_path / "pipe.toml")
    ahead, alone = (Pipeline.load(tmp_path / "pipe.toml") for _ in range(2))
    x = batch_of()["image"][:3]
    for _ in range(30):
        _, (_, up), (_, cut) = alone.draw(x).steps
        np.testing.assert_allclose(ahead(x), mixed("CutMix", cut, mixed("MixUp", up, x)), atol=1e-6)


def test_the_loader_mixes_patches_of_which_only_some_are_padded(where):
    """Without the mixing, those samples would need different passes, and run one by one."""
    steps, cases = [T.RandomAffine((-9, 9)), T.RandomCrop(loading.SIZE)], loading.make_cases()
    options = {"shuffle": False, "extras": "draw", **where}
    (plain,) = PatchLoader(cases, Pipeline(steps, seed=0), 5, **options)
    (got,) = PatchLoader(cases, Pipeline([*steps, T.MixUp()], seed=0), 5, **options)
    expected = mixed("MixUp", got["draw"].steps[2][1], loading.host(plain["image"]))
    np.testing.assert_allclose(loading.host(got["image"]), expected, atol=2e-3)


@pytest.mark.parametrize("alpha", [0.05, 0.4, 1, 8])
def test_shares_follow_the_beta_distribution_and_partners_are_even(alpha):
    pipe = Pipeline([T.MixUp(alpha)], seed=0)
    v = pipe.draw(np.zeros((6000, 1, 1, 1, 1))).steps[0][1]
    edges = np.array([0, 1e-6, 0.01, 0.2, 0.4, 0.5, 0.6, 0.8, 0.99, 1])
    found = (v["share"][:, None] <= edges[1:]).mean(0)
    np.testing.assert_allclose(found, scipy.stats.beta.cdf(edges[1:], alpha, alpha), atol=0.02)
    _, counts = np.unique(v["order"].reshape(-1, 3).argsort(), axis=0, return_counts=True)
    assert len(counts) == 6 and scipy.stats.chisquare(counts).pvalue > 0.001


def test_what_cannot_be_mixed_is_refused():
    x = np.zeros((2, 1, 3, 3, 3), "f4")
    with pytest.raises(rpp3d.Error, match=r"MixUp: it needs samples of one size.*\(3, 3, 2\)"):
        Pipeline([T.MixUp()])([x[0], x[1, ..., :2]])
    with pytest.raises(rpp3d.Error, match="CutMix: it cannot mix 'points'"):
        Pipeline([T.CutMix()], roles={"points": "points"})(
            {"image": x, "points": np.zeros((2, 1, 3))}
        )
    with pytest.raises(rpp3d.Error, match="MixUp cannot be undone"):
        (pipe := Pipeline([T.MixUp()])).invert(pipe.draw(x), x)


def test_a_class_that_stays_unmixed_gets_a_warning():
    with pytest.warns(UserWarning, match="MixUp leaves 'label' as it is"):
        Pipeline([T.MixUp()], roles={"label": None})


def test_a_sample_that_is_skipped_keeps_its_bits(target):
    x = np.full((8, 1, 1, 1, 2), [np.inf, 0.1], "f4")
    pipe = Pipeline([T.MixUp(p=0.5)], seed=1)
    skipped = ~(draw := pipe.draw(x)).steps[0][1]["on"]
    assert 0 < skipped.sum() < 8
    assert_same_bits(target.get(pipe.apply(draw, target.put(x)))[skipped], x[skipped])
