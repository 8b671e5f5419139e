"""RPP3D_CHECK_BOUNDS. Each test makes specs of its own, so that it meets no unchecked plan."""

from dataclasses import replace

import numpy as np
import pytest

import rpp3d
from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.backends import cache
from rpp3d.catalogue import common_kernels
from rpp3d.kernels.copy.gather import gather

from support import needs
from support.data import assert_same_bits, guarded, noise

SHAPE = (2, 1, 3, 4, 8)
BYTES = 4 * int(np.prod(SHAPE))


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("RPP3D_CHECK_BOUNDS", "1")


def planted(x, moved=0, **changes):
    batch = as_batch(x, "NCDHW")
    return Batch(replace(batch.spec, **changes), batch.base + moved, batch.offsets, x)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_spec_that_claims_too_much_stops_a_load(target, one_by_one):
    x, out = target.put(noise(SHAPE, "f4")), target.put(noise(SHAPE, "f4"))
    with pytest.raises(IndexError, match=r"kernel gather\(.*load out of bounds, at byte offset"):
        gather(planted(x, step=1 << 46), planted(out), one_by_one=one_by_one)
    gather(planted(x), planted(out), one_by_one=one_by_one)
    assert_same_bits(target.get(out), target.get(x))


@pytest.mark.parametrize(("moved", "offset"), [(16, f"({BYTES}|{BYTES - 16})"), (-16, "-16")])
def test_a_stray_store_is_named_and_not_made(target, moved, offset):
    whole, part = guarded(SHAPE, "f4")
    buffer, out = target.window(whole, part)
    message = f"store out of bounds, at byte offset {offset} of buffer 1, which spans {BYTES} bytes"
    with pytest.raises(rpp3d.Error, match=message):
        gather(planted(target.put(noise(SHAPE, "f4"))), planted(out, moved))
    after = target.download(buffer)
    assert_same_bits(np.r_[after[:64], after[-64:]], np.r_[whole[:64], whole[-64:]])


def test_the_gap_between_the_arrays_of_a_list_is_out_of_bounds(target):
    buffer = target.upload(noise(4096, "u1"))
    like = np.empty(SHAPE[1:], "f4")
    x = [target.view(buffer, at, like.shape, like.strides, like.dtype) for at in (2048, 0)]
    out = planted(target.put([like, like]))
    with pytest.raises(rpp3d.Error, match=r"load out of bounds.* of buffer 0\[1\]"):
        gather(Batch(planted(x).spec, 0, planted(x).offsets + np.array([0, 16]), x), out)


def test_jobs_in_a_table_share_it_with_the_guard(target):
    x = [noise((1, 2, 3, 8), "f4", seed) for seed in range(40)]
    out = target.put([np.zeros_like(sample) for sample in x])
    gather(planted(target.put(x)), planted(out), mirror="H")
    assert_same_bits(target.get(out), [sample[:, :, ::-1] for sample in x])


def test_a_value_that_is_not_0_or_1_is_refused(monkeypatch):
    monkeypatch.setenv("RPP3D_CHECK_BOUNDS", "yes")
    with pytest.raises(rpp3d.Error, match="RPP3D_CHECK_BOUNDS is 'yes'"):
        gather(planted(noise(SHAPE, "f4")), planted(noise(SHAPE, "f4")))


FAMILIES = {kernel.family: kernel for kernel in reversed(common_kernels(gpu=True))}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_each_family_compiles_with_checks(arch, family):
    compiler, kernel = needs.compiler(arch), FAMILIES[family]
    assert b"is_allowed" in cache.binary(compiler, kernel._replace(checked=True))
    assert b"is_allowed" not in cache.binary(compiler, kernel._replace(checked=False))
