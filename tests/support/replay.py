"""Runs a draw's steps one after another, in float64 with NumPy and SciPy."""

import functools
import itertools

import numpy as np
import scipy.ndimage
import scipy.spatial.transform

from rpp3d import transforms as T

from support import artefacts, formulas
from support.formulas import column

MODES = {"constant": "grid-constant", "edge": "nearest", "reflect": "mirror", "wrap": "grid-wrap"}


def flat(steps):
    for step in steps:
        yield step
        yield from flat(getattr(step, "steps", ()))


def each_channel(x, function, parameters):
    rows = np.broadcast_to(parameters, (len(x), *parameters.shape[1:]))
    return np.stack([function(plane, row) for plane, row in zip(x, rows, strict=True)])


def stretched(volume, shape):
    at = np.ix_(
        *[(np.arange(m) + 0.5) * n / m - 0.5 for n, m in zip(volume.shape, shape, strict=True)]
    )
    return scipy.ndimage.map_coordinates(volume, np.broadcast_arrays(*at), order=1, mode="nearest")


def coarsened(volume, scale):
    small = [max(1, round(n * s)) for n, s in zip(volume.shape, scale, strict=True)]
    picks = [
        ((np.arange(m, dtype="f4") + 0.5) * (np.float32(n) / m)).astype(int)
        for n, m in zip(volume.shape, small, strict=True)
    ]
    return stretched(volume[np.ix_(*picks)], volume.shape)


def bias(volume, coefficients):
    d, h, w = np.ix_(*[np.linspace(-1, 1, n) for n in volume.shape])
    powers = [p for p in itertools.product(range(4), repeat=3) if sum(p) < 4]
    terms = (c * d**i * h**j * w**k for c, (i, j, k) in zip(coefficients, powers, strict=True))
    return volume * np.exp(sum(terms))


def by_channel(function, x, v):
    """Calls `function(volume, its own values)`."""
    own = [{k: a[c % len(a)] for k, a in v.items() if a.ndim} for c in range(len(x))]
    return np.stack([function(*pair) for pair in zip(x, own, strict=True)])


def local(step, v, x, first_channel):
    y = x
    for n, part in enumerate(getattr(step.step, "steps", [step.step])):
        own = {k.partition("_")[2]: a for k, a in v.items() if k.startswith(f"{n}_")}
        y = intensity(part, own, y, first_channel)
    return x + (y - x) * by_channel(lambda p, own: artefacts.window(p.shape, own), x, v)


def of_one_volume(step, x, v):
    match step:
        case T.Cutout():
            return artefacts.cutout(x, v, step)
        case T.Spike():
            return artefacts.spike(x, v)
        case T.Ghosting():
            return artefacts.ghosting(x, v, step.restore)
        case T.Motion():
            return artefacts.motion(x, v, "DHW".index(step.axis))
        case T.Gibbs():
            return artefacts.gibbs(x, v["alpha"])
        case T.MissingWedge():
            return artefacts.missing_wedge(x, v["angle"], step.axes)
        case T.Median():
            return scipy.ndimage.median_filter(x, v["size"])
        case T.Sharpen():
            return artefacts.sharpen(x, v["strength"], v.get("sigma"))
        case T.HistogramShift():
            return artefacts.curve(x, v)
        case T.SliceDefects():
            return artefacts.defects(x, v, step)
        case T.LowResolution():
            x = scipy.ndimage.gaussian_filter(x, v.get("sigma", 0), mode="nearest", truncate=3)
            return coarsened(x, v["scale"])
    raise NotImplementedError(step)


def intensity(step, v, x, first_channel):
    def normals(stream):
        shape = (first_channel + len(x), *x.shape[1:])
        return formulas.normals(int(v["seed"][0]), shape, stream)[first_channel:] * column(v["std"])

    match step:
        case T.Normalize():
            mean = column(v["mean"]) if "mean" in v else x.mean(**formulas.VOLUME)
            return (x - mean) / (column(v["std"]) if "std" in v else x.std(**formulas.VOLUME))
        case T.Clip():
            return x.clip(step.low, step.high)
        case T.Brightness():
            return x * column(v["factor"])
        case T.Shift():
            return x + column(v["offset"])
        case T.Contrast(clip=False):
            mean = x.mean(**formulas.VOLUME)
            return (x - mean) * column(v["factor"]) + mean
        case T.Contrast():
            return formulas.contrast(x, v["factor"])
        case T.Gamma():
            return formulas.gamma(x, v["exponent"], step.keep_stats, step.invert)
        case T.GaussianNoise():
            return x + normals(0) + column(v["mean"])
        case T.RicianNoise():
            return np.hypot(x + normals(0), normals(1))
        case T.GaussianBlur():
            options = {"truncate": step.truncate, "mode": "mirror"}
            return each_channel(
                x, lambda p, s: scipy.ndimage.gaussian_filter(p, s, **options), v["sigma"]
            )
        case T.BiasField():
            return each_channel(x, bias, v["coefficients"])
        case T.Local():
            return local(step, v, x, first_channel)
    return by_channel(functools.partial(of_one_volume, step), x, v)


def box(x, start, size, border, fill):
    margins = np.abs(start) + np.maximum(np.subtract(size, x.shape[1:]), 0)
    options = {"constant_values": fill} if border == "constant" else {}
    padded = np.pad(x, [(0, 0), *zip(margins, margins, strict=True)], border, **options)
    return padded[:, *map(slice, start + margins, start + margins + size)]


def affine_matrix(v, source, result, spacing=(1, 1, 1)):
    """(3, 4), from the definition in docs/reference/transforms.md."""
    turn = scipy.spatial.transform.Rotation.from_euler("xyz", v["degrees"], degrees=True)
    a, b, c = v.get("shear", (0, 0, 0))
    linear = turn.as_matrix() @ np.array([[1, a, 0], [0, 1, b], [c, 0, 1]]) @ np.diag(v["scale"])
    source, result = np.array(source), np.array(result)
    offset = source // 2 - result // 2
    if (linear != np.eye(3)).any():
        linear = np.linalg.inv(np.diag(spacing)) @ linear @ np.diag(spacing)
        offset = (source - 1) / 2 - linear @ (result - 1) / 2
    return np.column_stack([linear, offset + v.get("shift", 0)])


def spatial(step, v, x, role="image"):
    fill = getattr(step, "fill", 0)
    fill, shape = fill.get(role, 0) if isinstance(fill, dict) else fill, np.array(x.shape[1:])
    match step:
        case T.RandomFlip():
            return np.flip(x, tuple(1 + np.flatnonzero(v["flags"])))
        case T.RandomRot90():
            return np.rot90(x, v["k"], [1 + "DHW".index(a) for a in step.plane[v["plane"]]])
        case T.RandomTranspose():
            return x.transpose(0, *1 + v["order"])
        case T.SliceShift():
            sections = np.split(x, shape[axis := "DHW".index(step.axis)], 1 + axis)
            starts = zip(sections, np.insert(v["shift"], axis, 0, 1), strict=False)
            moved = [box(own, start, own.shape[1:], step.border, fill) for own, start in starts]
            return np.concatenate(moved, 1 + axis)
        case T.RandomCrop():
            return box(x, v["start"], step.size, step.border, fill)
        case T.CenterCrop():
            return box(x, shape // 2 - np.array(step.size) // 2, step.size, step.border, fill)
        case T.Pad():
            size = shape + step.before + (step.after or step.before)
            return box(x, -np.array(step.before), size, step.border, fill)
        case T.Resize():
            return np.stack([stretched(plane, step.size) for plane in x])
        case T.RandomAffine():
            size = tuple(step.size or shape)
            options = {"output_shape": size, "order": 1, "mode": MODES[step.border], "cval": fill}
            matrix = affine_matrix(v, shape, size)
            return np.stack([scipy.ndimage.affine_transform(p, matrix, **options) for p in x])


def values_of(draw, n):
    return [{k: a[n] for k, a in v.items()} if v and v["on"][n] else None for _, v in draw.steps]


def replay(pipe, draw, batch, role="image", first_channel=0):
    """`batch` holds samples with the axes C, D, H, W."""
    results = []
    for n, sample in enumerate(batch):
        x = sample.astype(float) if role == "image" else sample
        for step, v in zip(flat(pipe.steps), values_of(draw, n), strict=True):
            if v is None or isinstance(step, T.OneOf | T.Compose):
                continue
            if not hasattr(step, "p_channel"):
                x = spatial(step, v, x, role)
            elif role == "image":
                own = slice(first_channel, first_channel + len(x))
                v = {k: a[own] if a.ndim and len(a) > 1 else a for k, a in v.items()}
                changed = intensity(step, v, x, first_channel)
                x = np.where(np.reshape(v.get("channels", True), (-1, 1, 1, 1)), changed, x)
        results.append(x)
    return results
