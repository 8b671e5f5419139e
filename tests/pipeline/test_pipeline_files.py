"""Pipelines and draws in their stored forms."""

import dataclasses
import json
import pickle
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Draw, Pipeline
from rpp3d import transforms as T

from support import needs

DATA = needs.ROOT / "tests" / "stored"
DISTRIBUTIONS = {"Choice", "Normal", "Split", "Uniform"}
STORABLE = sorted(
    set(T.__all__) - DISTRIBUTIONS - {"Apply", "Lambda", "Pointwise", "find_foreground"}
)

unit, flag, small = st.floats(1e-9, 1), st.booleans(), st.integers(4, 32)
ends = st.lists(unit, min_size=3, max_size=3).map(sorted)
random = st.one_of(
    unit,
    ends.map(lambda v: (v[0], v[2])),
    ends.map(lambda v: T.Split(v[0], v[2], v[1])),
    ends.map(lambda v: T.Normal(v[1], 0.3, low=v[0], high=v[2])),
    st.builds(T.Normal, unit, unit),
    st.builds(T.Choice, ends, st.none() | ends),
    ends.map(lambda v: T.Choice([v[0], v[1:], T.Uniform(v[0], v[2], log=True)])),
)
by_axis = random | st.dictionaries(st.sampled_from("DHW"), random)
size = small | st.tuples(small, small, small)
whole = st.sampled_from([3, (4, 9), T.Choice([3, 5])])
labels = st.integers(-(2**63), 2**63 - 1)
fill = st.floats() | labels
letters = st.sampled_from(["W", "hw", "WD", "DHW"])
# By argument, or by step and argument. An argument that is missing here fails the test.
ARGUMENTS = {
    **dict.fromkeys(["p", "p_channel", "p_rotate", "p_scale", "foreground"], unit),
    **dict.fromkeys(["truncate", "rounding", "GaussianBlur.fill", "MaskImage.fill"], unit),
    **dict.fromkeys(["per_channel", "per_axis", "nonzero", "keep_stats", "invert"], flag),
    **dict.fromkeys(["factor", "offset", "exponent", "std", "mean", "strength"], random),
    **dict.fromkeys(["degrees", "scale", "shear", "shift", "magnitude", "sigma"], by_axis),
    **dict.fromkeys(["size", "before", "after", "multiple", "grid"], size),
    **dict.fromkeys(["Normalize.mean", "Normalize.std", "low", "spacing"], unit | ends),
    **dict.fromkeys(["axes", "scale_axes"], letters),
    "use_spacing": flag,
    "antialias": st.just(False),
    "unit": st.sampled_from(["mm", "um"]),
    "Reorient.axes": st.sampled_from(["lps", "IAR"]),
    "Resize.size": size | st.dictionaries(st.sampled_from("DHW"), small),
    "high": st.floats(min_value=1),
    "Cutout.size": by_axis,
    "Cutout.fill": random,
    **dict.fromkeys(["above", "mask_above"], unit),
    **dict.fromkeys(["margin", "jitter"], size),
    "clip": flag,
    "Rescale.high": st.floats(1, 1e9),
    "percentiles": st.just((0.5, 99)),
    "mask": st.text(),
    "Normalize.mask": st.none(),
    "classes": st.tuples(labels | st.just("foreground"), st.sets(labels, min_size=1)),
    "count": st.integers(1, 16),
    **dict.fromkeys(
        ["Cutout.count", "Spike.count", "Ghosting.count", "points", "Median.size"], whole
    ),
    **dict.fromkeys(["bezier", "additive", "soft_labels", "exclusive"], flag),
    **dict.fromkeys(
        ["p_invert", "p_mask", "restore", "max_share", "MixUp.alpha", "CutMix.alpha"], unit
    ),
    **dict.fromkeys(["p_slip", "p_shift", "p_missing", "p_contrast", "p_torn"], st.floats(0, 0.3)),
    **dict.fromkeys(["intensity", "alpha", "angle", "rate", "contrast", "radius"], random),
    "thickness": random,
    "SliceShift.shift": whole,
    **dict.fromkeys(["Median.fill", "SliceDefects.fill"], unit),
    **dict.fromkeys(["LabelsToImage.mean", "LabelsToImage.std"], unit | ends.map(lambda v: v[1:])),
    **dict.fromkeys(["MissingWedge.axes", "RandomTranspose.axes"], st.just("wd")),
    **dict.fromkeys(["landmarks", "noise_range"], st.none()),
    **dict.fromkeys(
        ["OneHot.classes", "DropComponent.classes", "RandomMorphology.classes"],
        small | st.just([7, 2]),
    ),
    **dict.fromkeys(
        ["DropComponent.key", "RandomMorphology.key", "LabelsToImage.key"], st.just("label")
    ),
    "LabelsToImage.into": st.just("image"),
    "LowResolution.scale": st.sampled_from([0.5, {"D": T.Uniform(0.1, 1, log=True)}]),
    "RandomAffine.degrees": by_axis | st.just("uniform"),
    "DeepSupervision.keys": st.just(["label"]),
    "axis": st.sampled_from("DhW"),
    "centre": by_axis,
    "operations": st.sampled_from(["open", ["erode", "close"]]),
    "step": st.builds(T.Gamma, random) | st.just(T.Compose([T.Median(), T.Shift(1)])),
    "tear": small,
    "tissues": st.tuples(st.fixed_dictionaries({"labels": labels, "mean": random})),
    "components": small,
    "border": st.sampled_from(["edge", "reflect", "symmetric", "wrap"]),
    "interpolation": st.sampled_from(["nearest", "cubic"]),
    "fill": fill | st.dictionaries(st.sampled_from(["image", "label", "map"]), fill),
    "Pad.fill": st.sampled_from(["minimum", {"image": "minimum", "label": -1}]),
    "RandomFlip.axes": st.sampled_from(["W", "hw"]),
    "swap_labels": st.sampled_from([{}, {"W": [(1, 2), (5, -3)]}]),
    "plane": st.sampled_from(["DW", ["WH", "DH"]]),
    "k": st.integers(-4, 4) | st.lists(st.integers(-4, 4), min_size=1),
    "mapping": st.dictionaries(labels, labels, min_size=1),
    "regions": st.lists(labels | st.sets(labels, min_size=1), min_size=1, max_size=3),
    "channels": st.lists(small, min_size=1),
    **dict.fromkeys(["key", "into"], st.text()),
    "keys": st.just(["image"]),
    "scales": st.lists(unit | ends, min_size=1, max_size=3),
    "weights": st.tuples(unit, unit),
    "steps": st.tuples(
        st.builds(T.Gamma, random),
        st.builds(T.OneOf, st.tuples(st.builds(T.RandomAffine, by_axis))),
    ),
}


def copies(pipe, path):
    pipe.save(path)
    record = json.loads(json.dumps(pipe.to_dict()))
    return Pipeline.load(path), Pipeline.from_dict(record), pickle.loads(pickle.dumps(pipe))


@pytest.mark.parametrize("name", STORABLE)
@settings(max_examples=12)
@given(data=st.data())
def test_every_step_survives_every_form(name, tmp_path, data):
    kind = getattr(T, name)
    arguments = {
        f.name: data.draw(ARGUMENTS[own if (own := f"{name}.{f.name}") in ARGUMENTS else f.name])
        for f in dataclasses.fields(kind)
    }
    step = kind(**arguments)
    for again in copies(Pipeline([step]), tmp_path / "p.toml"):
        # Pickle makes another NaN, which equals nothing.
        assert again.steps == (step,) or (
            "nan" in repr(step) and repr(again.steps) == repr((step,))
        )


@given(st.dictionaries(st.text(), st.sampled_from(["image", "label", "map", None])), st.integers())
def test_options_survive_every_form(tmp_path, roles, seed):
    pipe = Pipeline([], seed=seed, roles=roles, layout="NDHWC", dtype=np.float16, fuse=False)
    for again in copies(pipe, tmp_path / "p.toml"):
        assert repr(again) == repr(pipe)


def test_a_version_1_file_keeps_its_meaning():
    """Defaults are spelt out here, since a file leaves them out and so relies on them."""
    pipe = Pipeline.load(DATA / "pipeline-1.toml")
    outside = {"border": "constant", "fill": 0}
    always = {"p": 1, "p_channel": 1, "per_channel": False}
    noises = [T.GaussianNoise((0, 0.1), mean=0.5, **always), T.RicianNoise(0.2, **always)]
    assert pipe.steps == (
        T.Resample((2, 1, 1), interpolation="cubic"),
        T.Resize((20, 24, 24), interpolation="linear"),
        T.Pad((1, 2, 3), (0, 1, 0), size=22, multiple=4, border="reflect", fill=0),
        T.CenterCrop(20, border="constant", fill={"image": -1000.5, "label": -1}),
        T.RandomCrop(16, 0.25, components=2, **outside),
        T.RandomAffine(
            {"D": (-30, 30), "W": T.Normal(0, 5, high=9)},
            T.Split(0.7, 1.4, 1),
            0.1,
            (-2, 2),
            size=12,
            p=0.9,
            p_rotate=0.2,
            p_scale=0.3,
            scale_axes="HW",
            use_spacing=False,
            interpolation="linear",
            **outside,
        ),
        T.RandomElastic((0, 3), (4, 5, 6), p=1, interpolation="linear", **outside),
        T.RandomRot90(("HW", "DH"), (1, 3), p=1),
        T.RandomFlip("HW", 0.5, swap_labels={"W": [(1, 2)]}),
        T.Clip(-np.inf, (300, 400), **always),
        T.Normalize((1, 2), 3, nonzero=True, **always),
        T.OneOf(noises, (3, 1), p=0.5),
        T.GaussianBlur((0.5, 1), per_axis=True, truncate=4, rounding=0.25, border="reflect"),
        T.LowResolution((0.5, 1), axes="HW"),
        T.Brightness(T.Choice((0.5, 2), (1, 2)), p=1, p_channel=0.5, per_channel=True),
        T.Shift((-1, 1)),
        T.Contrast(1.25),
        T.Gamma((0.7, 1.5), keep_stats=True, invert=True),
        T.BiasField(0.2),
        T.Cutout((2, 4), 3, fill=-1),
        T.MaskImage([1], fill=0, key="label"),
        T.RemapLabels({-1: 0, 4: 3}),
        T.Regions([(1, 2), 3]),
        T.DeepSupervision([1, (1, 0.5, 0.5)]),
    )
    assert len({type(step) for step in (*pipe.steps, *noises)}) == 26  # all that version 1 stored
    assert pipe.to_dict() | {"steps": None} == {
        "version": 1,
        "seed": 7,
        "layout": "NDHWC",
        "dtype": "float16",
        "fuse": False,
        "roles": {"ct": "image", "dose map": "map", "raw": "none"},
        "steps": None,
    }


def test_a_version_1_draw_keeps_its_meaning():
    draw = Draw.from_json((DATA / "draw-1.json").read_text())
    assert (draw.shapes.tolist(), draw.channels) == ([[4, 5, 6]] * 2, 2)
    assert draw.spacing.tolist() == [[3, 1, 1]] * 2
    either = T.OneOf([T.Shift((0, 1)), T.Brightness((1, 3), p_channel=0.5, per_channel=True)])
    pipe = Pipeline([T.RandomCrop(3), T.RandomFlip(), either, T.Shift(9, p=0.1)])
    x = np.arange(480, dtype=np.float32).reshape(2, 2, 4, 5, 6)
    first, second = x[0, :, 1:4, 0:3, 3:6][:, ::-1], x[1, :, 0:3, 2:5, 1:4][..., ::-1]
    np.testing.assert_array_equal(pipe.apply(draw, x), [[first[0], first[1] * 3], second + 0.5])


FLIP = '[[steps]]\ntype = "RandomFlip"\n'
SECOND = FLIP + "[[steps]]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SECOND + 'type = "gaussian_noise"', "step 2: unknown type .*did you mean 'GaussianNoise'"),
        (FLIP + 'axis = "W"', "step 1: RandomFlip: unknown key 'axis'; did you mean 'axes'"),
        (FLIP + "p = 50", "step 1: RandomFlip: p is 50; it must be from 0 to 1"),
        (FLIP + 'p = "0,5"', "p is '0,5'; expected a number"),
        (FLIP + "axes = [0, 1]", "axes is .*expected letters"),
        (FLIP + "seed = 1", r"step 1: .*'seed' .*above the first \[\[steps"),
        (SECOND + 'type = "Gamma"', "step 2: Gamma: the key 'exponent' is missing"),
        (SECOND + 'name = "Gamma"', "step 2: .*no key 'type'"),
        (SECOND + 'type = "Lambda"', "step 2: a Lambda holds code"),
        (SECOND + 'type = "Pad"\nborder = "reflct"', "step 2: Pad: border: .*'reflect'"),
        (SECOND + 'type = "Pad"\nfill = { labels = 1 }', "step 2: Pad: fill: .*mean 'label'"),
        (SECOND + 'type = "Shift"\noffset = [2, 1]', "step 2: Shift: offset .*lower end"),
        (SECOND + 'type = "Shift"\noffset = { type = "normal" }', "Shift: offset: .*'Normal'"),
        (
            SECOND + 'type = "OneOf"\n[[steps.steps]]\ntype = "Shift"\nofset = 1',
            "step 2: OneOf: steps: step 1: Shift: .*did you mean 'offset'",
        ),
        ("sead = 1\n" + FLIP, "did you mean 'seed'"),
        ('roles = { ct = "img" }\n' + FLIP, r"roles\['ct'\].*did you mean 'image'"),
        ("version = 2\nnews = 1\n" + FLIP, "version 2.*upgrade"),
        ('[steps]\ntype = "RandomFlip"', r"begin each with \[\[steps"),
        ("", "'steps' is missing"),
        (FLIP + "p = 0,5", "not TOML.*line 3"),
    ],
)
def test_a_mistake_in_a_file_is_located(tmp_path, text, words):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(rpp3d.Error, match=f"mine.toml: .*{words}"):
        Pipeline.load(path)


def test_any_value_of_any_key_loads_or_gives_an_rpp3d_error():
    record = tomllib.loads((DATA / "pipeline-1.toml").read_text())
    junk = [None, "x", -1, 1e300, np.nan, True, [], [[]], ["x", 1], {}, {"type": []}, {"D": "x"}]
    records = [{"steps": [], key: value} for key in record for value in junk]
    for table in record["steps"]:
        keys = ["type", *(field.name for field in dataclasses.fields(getattr(T, table["type"])))]
        records += [{"steps": [table | {key: value}]} for key in keys for value in junk]
    refused = 0
    for wrong in records:
        try:
            Pipeline.from_dict(wrong)
        except rpp3d.Error:
            refused += 1
    assert refused > 0.8 * len(records)


def test_a_file_from_windows_loads(tmp_path):
    (path := tmp_path / "p.toml").write_text(FLIP + "p = 0.25\n", "utf-8-sig", newline="\r\n")
    assert Pipeline.load(str(path)).steps == (T.RandomFlip(p=0.25),)


def test_code_pickles_but_is_not_saved(tmp_path):
    class Mine(T.Shift):
        pass

    (path := tmp_path / "p.toml").write_text("kept")
    for step in (T.Lambda(abs), T.Pointwise(abs), T.OneOf([T.Apply(max)]), Mine(1)):
        with pytest.raises(rpp3d.Error, match="pickle"):
            Pipeline([step]).save(path)
    assert path.read_text() == "kept"
    steps = (T.Lambda(abs), T.Pointwise(np.clip, a_min=(0, 1), a_max=2), T.Apply(max))
    assert pickle.loads(pickle.dumps(Pipeline(steps))).steps == steps


def test_the_order_of_a_draws_keys_does_not_matter():
    text = (needs.ROOT / "tests" / "stored" / "draw-1.json").read_text()
    record = json.loads(text)
    assert rpp3d.Draw.from_json(json.dumps(record, sort_keys=True)) == rpp3d.Draw.from_json(text)
    record["channels"] += 1
    assert rpp3d.Draw.from_json(json.dumps(record)) != rpp3d.Draw.from_json(text)


def test_a_version_1_file_with_later_steps_keeps_its_meaning():
    steps = (T.Join(["image"], "view"), T.Compose([T.RandomFlip(), T.Shift(1, keys="view")], p=0.5))
    assert Pipeline.load(DATA / "pipeline-1-keys.toml").steps == steps
