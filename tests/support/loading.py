"""Cases for the patch loader, and ways to compare its batches."""

import numpy as np

import rpp3d.io
from rpp3d import Volume

SHAPES = [(30, 26, 41), (22, 37, 28), (5, 30, 33), (27, 27, 27), (40, 19, 24)]
SIZE = (6, 8, 10)


def host(x):
    if hasattr(x, "cpu"):
        return x.cpu().numpy()
    return x.get() if hasattr(x, "get") else np.array(getattr(x, "host", x))


def make_cases(shapes=SHAPES):
    rng, cases = np.random.default_rng(0), []
    for n, shape in enumerate(shapes):
        label = np.zeros((1, *shape), np.int16)
        label[0, 1:4, 3:9, 10:15], label[0, -2:, -5:, :3] = 1, 2
        image = rng.normal(n, 1 + n, (2, *shape)).astype(np.float32)
        cases.append({"image": image, "label": label, "n": n})
    return cases


def write_cases(folder, cases, suffix, affine=None):
    written = []
    for case in cases:
        paths = {key: folder / f"{key} {case['n']}{suffix}" for key in ("image", "label")}
        for key, path in paths.items():
            rpp3d.io.write(path, Volume(case[key], affine))
        written.append(case | paths)
    return written


def samples(batches):
    for batch in batches:
        for row, n in enumerate(batch["n"]):
            yield n, host(batch["image"][row]), host(batch["label"][row])


def assert_as_whole(batches, pipe, cases, epoch=0, **options):
    seen = []
    for n, image, label in samples(batches):
        whole = pipe(cases[n], ids=[n], epoch=epoch, **options)
        assert (image.dtype, label.dtype) == (whole["image"].dtype, whole["label"].dtype)
        np.testing.assert_allclose(image, whole["image"], atol=2e-4)
        np.testing.assert_array_equal(label, whole["label"])
        seen.append(n)
    assert sorted(seen) == list(range(len(cases)))


def assert_same(one, other):
    for a, b in zip(samples(one), samples(other), strict=True):
        np.testing.assert_equal(a, b)
