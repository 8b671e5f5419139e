"""A label that is read by blocks, with some never written, gives what NumPy finds in all of it."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import rpp3d
from rpp3d.geometry import blocks
from rpp3d.geometry.blocks import box_of, cut_into_blocks
from rpp3d.kernels.labels import host_search, runs
from rpp3d.transforms import find_foreground

TRIPLES = st.tuples(*[st.integers(1, 12)] * 3)


@st.composite
def sparse_labels(draw):
    """A label, and blocks of it outside of which it has one value."""
    shape, chunk = np.array(draw(TRIPLES)), np.array(draw(TRIPLES)) // 2 + 1
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from(["u1", "i2", "u8", "f4"]))
    label = np.full(shape, draw(st.sampled_from([0, 0, 2, 7])), dtype)
    pieces = np.argwhere(rng.random(-(-shape // chunk)) < draw(st.sampled_from([0, 0.2, 0.9, 1])))
    written = np.stack([pieces, pieces + 1], axis=1) * chunk
    for box in written:
        label[box_of(*box)] = rng.choice([0, 0, 1, 2, 2, 2, 5], label[box_of(*box)].shape)
    with mock.patch.object(blocks, "BLOCK_VOXELS", draw(st.sampled_from([1, 30, 200, 9999]))):
        return label, cut_into_blocks(label.shape, chunk.tolist(), written)


def reader(label):
    return lambda box: label[None, *box]


@given(sparse_labels())
def test_blocks_cover_what_was_written_once(drawn):
    label, cut = drawn
    held = np.zeros(label.shape, int)
    for box in cut.boxes:
        held[box_of(*box)] += 1
    assert held.max() <= 1 and cut.blank_count == (held == 0).sum()
    assert len(np.unique(label[held == 0])) <= 1
    if len(blank := np.argwhere(held == 0)):
        assert not held[cut.blank_voxel()].any()
        assert cut.blank_bounds().tolist() == [*blank.min(axis=0), *blank.max(axis=0) + 1]
    else:
        assert cut.blank_voxel() is None


@given(sparse_labels(), st.sampled_from([0, 10**6]))
def test_voxels_are_those_of_argwhere(drawn, kept):
    label, cut = drawn
    with mock.patch.object(runs, "_MOST_KEPT", kept):
        values, rows = host_search.search_label(cut, reader(label), None)
    each = [np.argwhere(label == value) for value in np.unique(label[label > 0])]
    np.testing.assert_array_equal(rows, np.concatenate([np.zeros((0, 3)), *each]))
    np.testing.assert_array_equal(values, np.sort(label[label > 0]))


@given(sparse_labels(), st.sampled_from([0, 10**6]))
def test_components_are_scipys(drawn, at_once):
    label, cut = drawn
    with mock.patch.object(host_search, "_READ_AT_ONCE", at_once):
        values, rows = host_search.search_label(cut, reader(label), 9999)
    expected = [
        (value, *(part.start for part in box), *(part.stop for part in box))
        for value in np.unique(label[label > 0])
        for box in ndimage.find_objects(ndimage.label(label == value)[0])
    ]
    assert sorted(zip(values, *rows.T, strict=True)) == sorted(expected)


@given(sparse_labels(), st.sampled_from([1, 20, 10**6]), st.floats(0, 0.999), st.floats(0, 0.999))
def test_hints_lead_to_the_voxel_of_that_rank(drawn, largest_box, first, second):
    label, cut = drawn
    with mock.patch.multiple(host_search, _MOST_LISTED=0, BLOCK_VOXELS=largest_box):
        packed = host_search.search_label(cut, reader(label), None, may_hint=True).packed()
    firsts = runs.firsts_of(packed[:, 0])
    table = host_search.ClassTable(packed, firsts, reader(label), label.shape)
    classes = np.unique(label[label > 0]).tolist()
    assert list(table) == classes
    if classes:
        voxels = np.argwhere(label == classes[int(first * len(classes))])
        assert table.pick(first, second).tolist() == voxels[int(second * len(voxels))].tolist()


def test_hints_into_large_classes_give_the_voxels_that_they_offer(monkeypatch):
    label = np.random.default_rng(0).integers(1, 4, (40, 40, 40), "u2")
    offered = find_foreground(label)
    monkeypatch.setattr(host_search, "_MOST_LISTED", 0)
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 9000)
    cut = cut_into_blocks(label.shape)
    packed = host_search.search_label(cut, reader(label), None, may_hint=True).packed()
    table = host_search.ClassTable(packed, runs.firsts_of(packed[:, 0]), reader(label), label.shape)
    for first, second in np.random.default_rng(1).random((50, 2)):
        voxel, value = table.pick(first, second), 1 + int(3 * first)
        assert label[*voxel] == value and (voxel == offered[value][int(second * 10_000)]).all()


def test_too_many_blocks_are_refused_at_once():
    with pytest.raises(rpp3d.Error, match="pass locations="):
        cut_into_blocks((10**6,) * 3, (64,) * 3)
