"""What a pipeline draws, and the record of it. Hardly any of this runs a kernel."""

import copy
import json
import multiprocessing
import pickle
import random

import numpy as np
import pytest

import rpp3d
from rpp3d import Draw, Pipeline
from rpp3d import transforms as T

from support import needs

MANY = 20_000


def blank(count, channels=1, shape=(6, 7, 8)):
    return np.broadcast_to(np.float32(0), (count, channels, *shape))


def shifter(seed=0):
    return Pipeline([T.Shift((0, 1))], seed=seed)


def offsets(pipe, count=1, **options):
    return pipe.draw(blank(count), **options).steps[0][1]["offset"][:, 0].tolist()


def drawn(*steps, channels=1, count=MANY):
    draw = Pipeline(steps, seed=1).draw(blank(count, channels), ids=np.arange(count), epoch=0)
    return [values for _, values in draw.steps]


def assert_frequency(flags, chance):
    assert abs(flags.mean() - chance) <= 4.5 * (chance * (1 - chance) / flags.size) ** 0.5


def busy(seed=3):
    inner = T.OneOf([T.RicianNoise((0, 1)), T.Cutout((1, 3), 2)])
    steps = [
        T.RandomCrop((5, 6, 6)),
        T.RandomAffine((-30, 30), (0.7, 1.4), (0, 0.1), T.Normal(0, 1), p=0.5),
        T.RandomElastic((0, 2), 4, p=0.5),
        T.RandomRot90(p=0.5),
        T.OneOf([T.Gamma(T.Split(0.5, 2)), T.GaussianBlur((0.5, 1), p=0.5), inner], p=0.8),
        T.BiasField(p=0.3, p_channel=0.5, per_channel=True),
        T.LowResolution((0.5, 1)),
        T.Clip(-np.inf, 4),
        T.RandomFlip(),
    ]
    return Pipeline(steps, seed=seed)


def of_sample(draw, n):
    return [
        {name: v[n].tolist() for name, v in values.items()} if values and values["on"][n] else {}
        for _, values in draw.steps
    ]


def test_a_sample_with_an_id_draws_the_same_in_any_batch(monkeypatch):
    pipe, ids = busy(), [17, "liver_4", -1, 2**63, "17", *range(20)]
    whole = pipe.draw(blank(len(ids), 2), ids=ids, epoch=3)
    expected = [of_sample(whole, n) for n in range(len(ids))]
    monkeypatch.setenv("RANK", "5")
    backwards = busy().draw(blank(len(ids), 2), ids=ids[::-1], epoch=3)
    assert [of_sample(backwards, n) for n in range(len(ids))] == expected[::-1]
    assert [of_sample(pipe.draw(blank(1, 2)[0], ids=i, epoch=3), 0) for i in ids] == expected


def test_every_seed_epoch_and_id_gives_another_draw():
    ids = [0, 1, 2, "0", "1", ""]
    values = [
        v for s in range(3) for e in range(3) for v in offsets(shifter(s), 6, ids=ids, epoch=e)
    ]
    assert len(set(values)) == 54


def test_the_container_of_ids_does_not_matter():
    pipe = shifter()
    for ids, others in (
        ([4, 5], [(4, 5), range(4, 6), np.array([4, 5], np.uint8), [np.int64(4), 5]]),
        (["a", "é"], [np.array(["a", "é"]), np.array(["a", "é"], object), [np.str_("a"), "é"]]),
    ):
        for other in others:
            assert offsets(pipe, 2, ids=other, epoch=np.int32(1)) == offsets(
                pipe, 2, ids=ids, epoch=1
            )


def test_without_ids_calls_ranks_and_epochs_differ_and_a_rerun_repeats(monkeypatch):
    def run():
        values = []
        for rank in "01":
            monkeypatch.setenv("RANK", rank)
            for epoch in (None, 0, 1):
                pipe = shifter()
                values += offsets(pipe, 2, epoch=epoch) + offsets(pipe, 2, epoch=epoch)
        return values

    assert len(set(run())) == 24
    assert run() == run()


def test_neither_ids_nor_explain_count_as_a_call():
    pipe = shifter()
    offsets(pipe, ids=[1], epoch=0)
    pipe.explain(blank(1))
    assert offsets(pipe) == offsets(shifter())


class Items:
    def __init__(self, seed):
        self.pipe = shifter(seed)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return offsets(self.pipe)[0], offsets(self.pipe, ids=index, epoch=0)[0]


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.parametrize(
    ("method", "persistent"), [("fork", False), ("fork", True), ("spawn", False)]
)
def test_two_workers_four_items_and_two_epochs_give_eight_draws(method, persistent):
    torch = needs.module("torch")
    loader = torch.utils.data.DataLoader(
        Items(0), None, num_workers=2, multiprocessing_context=method, persistent_workers=persistent
    )
    without, with_ids = zip(*loader, *loader, strict=True)
    assert len(set(without)) == 8
    assert list(with_ids) == offsets(shifter(), 4, ids=torch.arange(4), epoch=0) * 2


def test_a_spawned_worker_keeps_the_rank_of_the_process_that_sent_its_pipeline(monkeypatch):
    data, sent = needs.module("torch.utils.data"), []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        sent.append(pickle.dumps(shifter()))
    monkeypatch.delenv("RANK")
    assert offsets(pickle.loads(sent[0])) == offsets(pickle.loads(sent[1]))
    monkeypatch.setattr(data, "get_worker_info", lambda: type("Worker", (), {"seed": 7}))
    assert offsets(pickle.loads(sent[0])) != offsets(pickle.loads(sent[1]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_seed_is_fresh_in_each_pipeline_copy_and_process():
    pipe, options = shifter(None), {"ids": 0, "epoch": 0}
    values = offsets(pipe, **options)
    assert offsets(pipe, **options) == values
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(offsets(pipe, **options)))
    child.start()
    values += queue.get(timeout=60)
    child.join()
    values += offsets(shifter(None), **options) + offsets(copy.deepcopy(pipe), **options)
    assert len(set(values)) == 4


@pytest.mark.parametrize("seed", [None, 0])
def test_global_generators_are_untouched(seed):
    torch = needs.module("torch")

    def states():
        return (
            random.getstate(),
            pickle.dumps(np.random.get_state()),
            torch.get_rng_state().tolist(),
        )

    before = states()
    busy(seed).draw(blank(8))
    assert states() == before


def test_a_pickled_pipeline_carries_on_where_it_was():
    pipe = busy()
    first = pipe.draw(blank(4))
    twin = pickle.loads(pickle.dumps(pipe))
    assert twin.draw(blank(4)) == pipe.draw(blank(4)) != first


def test_distributions_match_scipy():
    stats = needs.module("scipy.stats")
    low, high = stats.uniform(0.5, 0.5), stats.uniform(1, 3)
    for parameter, cdf in (
        ((-2, 3), stats.uniform(-2, 5).cdf),
        (T.Uniform(1, 2), stats.uniform(1, 1).cdf),
        (T.Normal(3, 2), stats.norm(3, 2).cdf),
        (T.Split(0.5, 4), lambda v: (low.cdf(v) + high.cdf(v)) / 2),
        (T.Split(-1, 1, 0), stats.uniform(-1, 2).cdf),
    ):
        assert stats.kstest(drawn(T.Shift(parameter))[0]["offset"][:, 0], cdf).pvalue > 1e-3
    clipped = drawn(T.Shift(T.Normal(0, 1, low=-1, high=2)))[0]["offset"]
    assert_frequency(clipped == -1, stats.norm.cdf(-1))
    assert_frequency(clipped == 2, stats.norm.sf(2))
    assert_frequency(drawn(T.GaussianNoise(T.Normal(1, 1)))[0]["std"] == 0, stats.norm.cdf(-1))
    for weights, chances in ((None, [1 / 3] * 3), ((1, 0, 3), [0.25, 0, 0.75])):
        values = drawn(T.Shift(T.Choice((5, 7, 9), weights)))[0]["offset"]
        for value, chance in zip((5, 7, 9), chances, strict=True):
            assert_frequency(values == value, chance)
    assert (drawn(T.Shift(np.array(2.5)))[0]["offset"] == 2.5).all()


def test_steps_axes_and_neighbouring_ids_are_independent():
    shift, affine = drawn(T.Shift((0, 1), p=0.5), T.RandomAffine((-9, 9), (1, 2), 0, (0, 1)))
    columns = [shift["on"], shift["offset"], np.roll(shift["offset"], 1), affine["degrees"]]
    table = np.column_stack([*columns, affine["scale"][:, 0], affine["shift"]])
    assert abs(np.corrcoef(table.T) - np.eye(10)).max() < 4.5 / MANY**0.5
    assert (affine["scale"] == affine["scale"][:, :1]).all()


def test_a_mapping_gives_each_axis_its_own_and_leaves_the_rest_neutral():
    (values,) = drawn(T.RandomAffine({"H": 5}, {"D": (1, 2), "W": (1, 2)}), count=9)
    assert (values["degrees"] == (0, 5, 0)).all()
    assert (values["scale"][:, 1] == 1).all()
    assert (values["scale"][:, 0] != values["scale"][:, 2]).all()


def test_probabilities():
    shared, own, flip, affine, never = drawn(
        T.Shift((0, 1), p=0.3),
        T.Shift((0, 1), p_channel=0.25, per_channel=True),
        T.RandomFlip("DW", 0.2),
        T.RandomAffine(10, 2, p=0.5, p_rotate=0.4, p_scale=0.8),
        T.Shift(1, p=0),
        channels=3,
    )
    assert_frequency(shared["on"], 0.3)
    assert (shared["offset"].shape, own["offset"].shape) == ((MANY, 1), (MANY, 3))
    assert len(np.unique(own["offset"])) == 3 * MANY
    assert_frequency(own["channels"], 0.25)
    assert_frequency(own["channels"].all(axis=1), 0.25**3)
    for flags, chance in zip(flip["flags"].T, (0.2, 0, 0.2), strict=True):
        assert_frequency(flags, chance)
    turned, scaled = affine["degrees"][:, 0] != 0, affine["scale"][:, 0] != 1
    for flags, chance in ((turned, 0.2), (scaled, 0.4), (turned & scaled, 0.16)):
        assert_frequency(flags, chance)
    assert never == {}


def test_one_of_takes_one_branch_by_its_weights_at_each_level():
    inner = T.OneOf([T.Shift(2), T.RandomFlip()], p=0.5)
    values = drawn(T.OneOf([T.Shift(1, p=0.5), inner, T.Shift(3), T.Shift(4)], (1, 2, 1, 0), p=0.8))
    for own, chance in zip(values[:-1], (0.8, 0.1, 0.2, 0.1, 0.1, 0.2), strict=True):
        assert_frequency(own["on"], chance)
    assert values[-1] == {}
    assert sum(values[n]["on"].astype(int) for n in (1, 3, 4, 5)).max() == 1


def test_a_crop_starts_evenly_anywhere_and_centres_a_short_axis():
    start = drawn(T.RandomCrop((4, 7, 11)))[0]["start"]
    for place in range(3):
        assert_frequency(start[:, 0] == place, 1 / 3)
    assert (start[:, 1:] == (0, -1)).all()


def crop_starts(steps, label, count=300, **options):
    batch = {"label": np.broadcast_to(label, (count, 1, *label.shape))}
    return Pipeline(steps, seed=0).draw(batch, **options).steps[-1][1]["start"]


def test_foreground_crops_choose_a_class_and_then_a_voxel():
    label = np.zeros((20, 20, 20), np.uint8)
    label[10, 5, 19], label[2, 12, 8:12] = 1, 7
    steps = [T.RandomCrop(4, foreground=1)]
    starts = crop_starts(steps, label)
    assert set(map(tuple, starts.tolist())) == {(8, 3, 16), *((0, 10, w) for w in range(6, 10))}
    assert_frequency(starts[:, 0] == 8, 0.5)
    found = [T.find_foreground(label)] * 300
    assert (crop_starts(steps, np.zeros_like(label), locations=found) == starts).all()
    assert_frequency((crop_starts([T.RandomCrop(4, 0.3)], label == 1) == (8, 3, 16)).all(1), 0.3)
    assert len(np.unique(crop_starts(steps, np.zeros_like(label)), axis=0)) > 250


def test_locations_are_followed_through_earlier_steps():
    steps = [T.Pad(2), T.RandomFlip("W", 1), T.RandomCrop(4, foreground=1)]
    for places in ({(1, 2): [[10, 5, 3]], 3: []}, np.array([[10, 5, 3]], np.uint16)):
        starts = crop_starts(steps, np.zeros((20, 20, 20), np.uint8), 1, locations=[places])
        assert starts.tolist() == [[10, 5, 16]]


def test_a_component_crop_holds_the_largest_component():
    needs.module("scipy")
    label = np.zeros((20, 20, 20), np.uint8)
    label[10:13, 10:13, 10:13] = label[1, 1, 1] = 1
    assert set(crop_starts([T.RandomCrop(5, 1, components=1)], label, 50).ravel()) == {8, 9, 10}


@pytest.mark.parametrize("count", [0, 1, 3, 16])
def test_a_draw_survives_json_and_pickling(count):
    draw = busy().draw(blank(count, 2), spacing=(3, 1, 0.7))
    for again in (Draw.from_json(draw.to_json()), pickle.loads(pickle.dumps(draw))):
        assert again.shapes.tolist() == [[6, 7, 8]] * count
        assert [of_sample(again, n) for n in range(count)] == [
            of_sample(draw, n) for n in range(count)
        ]
        assert again == draw


def test_a_replayed_draw_gives_what_the_call_gave():
    steps = [T.RandomCrop(4), T.RandomFlip(), T.GaussianNoise((1, 2), p=0.7)]
    x = np.random.default_rng(0).random((4, 1, 6, 7, 8), np.float32)
    pipe, options = Pipeline(steps, seed=0), {"ids": list("abcd"), "epoch": 2}
    draw = Draw.from_json(pipe.draw(x, **options).to_json())
    np.testing.assert_array_equal(Pipeline(steps).apply(draw, x), pipe(x, **options))


@pytest.mark.parametrize(
    ("step", "name", "value", "words"),
    [
        (T.Shift(1), "offset", [[1.0]], r"Shift: .*offset.*shape \(1, 1\).*\(2, 1\)"),
        (T.Shift(1), "offset", [["a"], ["b"]], "Shift: .*offset"),
        (T.Shift(1), "offset", [[None], [1]], "Shift: .*offset"),
        (T.Shift(1), "offset", [[1], [1, 2]], "not a draw"),
        (T.Shift(1), "offset", [[np.nan], [1]], "not finite"),
        (T.Shift(1), "offset", [[1e300], [1]], "must be finite"),
        (T.Shift(1), "extra", [1, 1], "extra"),
        (T.Shift(1), "type", "Gamma", "Gamma.*Shift"),
        (T.Normalize(), "on", [True, False], "Normalize: .*applies to all"),
        (T.LowResolution(0.5), "scale", [[[1, 1, 4]]] * 2, "scale holds 4.0"),
        (T.Gamma(2), "exponent", [[1], [-1]], "exponent holds -1.0; it must be positive"),
        (T.RandomAffine(9), "scale", [[1, 0, 1]] * 2, "scale holds 0.0"),
        (T.RandomCrop(4), "start", [[0, 0, 0], [3, 0, 0]], "sample 1.*outside"),
        (T.RandomCrop(4), "start", [[0.5, 0, 0]] * 2, "start is float64"),
    ],
)
def test_a_damaged_draw_is_refused(step, name, value, words):
    pipe = Pipeline([step])
    record = json.loads(pipe.draw(blank(2)).to_json())
    record["steps"][0][name] = value
    with pytest.raises(rpp3d.Error, match=words):
        pipe.apply(Draw.from_json(json.dumps(record)), blank(2))


def test_text_that_is_no_draw_is_refused():
    text = shifter().draw(blank(2)).to_json()
    record = json.loads(text)
    broken = [{k: v for k, v in record.items() if k != key} for key in record]
    broken += [record | {key: junk} for key in record for junk in ("x", [1], -1)]
    for wrong in (text[:-9], "", "[]", b"\xff", None, *map(json.dumps, broken)):
        with pytest.raises(rpp3d.Error):
            Draw.from_json(wrong)
    with pytest.raises(rpp3d.Error, match=r"version 2.*upgrade"):
        Draw.from_json(json.dumps(record | {"version": 2}))


def test_a_draw_for_another_batch_is_refused():
    pipe = Pipeline([T.CenterCrop(4)])
    draw = pipe.draw(blank(2))
    for call, words in (
        (lambda: pipe.apply(draw, blank(3)), "2 samples, and the batch 3"),
        (lambda: pipe.apply(draw, blank(2, 3)), "1 image channels, and the batch has 3"),
        (lambda: pipe.apply(draw, blank(2, 1, (6, 7, 9))), r"\(6, 7, 9\).*made for \(6, 7, 8\)"),
        (lambda: pipe.invert(draw, blank(2)), r"leads to \(4, 4, 4\)"),
        (lambda: pipe.apply(blank(2), draw), "Draw"),
    ):
        with pytest.raises(rpp3d.Error, match=words):
            call()


def test_a_draw_survives_lightnings_conversion_of_a_batch_to_half_precision():
    plugins, draw = needs.module("lightning").pytorch.plugins, shifter().draw(blank(2))
    assert plugins.HalfPrecision("16-true").convert_input({"draw": draw}) == {"draw": draw}
