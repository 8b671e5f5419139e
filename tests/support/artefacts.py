"""Filters and artefacts of one volume in float64, by their definitions and with whole FFTs."""

import numpy as np
import scipy.ndimage
import scipy.spatial.transform
import scipy.stats


def through_spectrum(x, change):
    """`change` gets the centred spectrum."""
    return np.fft.ifftn(np.fft.ifftshift(change(np.fft.fftshift(np.fft.fftn(x))))).real


def spike(x, v):
    def change(spectrum):
        for position in v["position"][: v["count"]]:
            spectrum[tuple((position * x.shape).astype(int))] += v["intensity"] * abs(x).sum()
        return spectrum

    return through_spectrum(x, change)


def ghosting(x, v, restore):
    gains = np.ones(n := x.shape[v["axis"]])
    gains[:: max(n // v["count"], 1)] = 1 - v["intensity"]
    if restore:
        spared = max(int(n * restore / 2), 1)
        gains[max(n // 2 - spared, 0) : n // 2 + spared] = 1
    return through_spectrum(x, lambda s: s * gains.reshape(-1, *[1] * (2 - v["axis"])))


def motion(x, v, axis):
    spectrum, centre = np.fft.fftn(x), (np.array(x.shape) - 1) / 2
    band = max(x.shape[axis] // (len(v["shift"]) + 1), 1)
    for k, (degrees, shift) in enumerate(zip(v["degrees"], v["shift"], strict=True), 1):
        turn = scipy.spatial.transform.Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        offset = centre - turn @ centre + shift
        moved = scipy.ndimage.affine_transform(x, turn, offset, order=1, mode="grid-constant")
        rest = (slice(None),) * axis + (slice(k * band, None),)
        spectrum[rest] = np.fft.fftn(moved)[rest]
    return np.fft.ifftn(spectrum).real


def masked(x, keeps, axes):
    """`keeps` gets each bin's distances from the centre. The mean along `axes` stays."""
    kept = keeps(*np.ix_(*[np.arange(n) - (n - 1) / 2 for n in x.shape]))
    y = through_spectrum(x, lambda spectrum: spectrum * kept)
    return y - y.mean(axes, keepdims=True) + x.mean(axes, keepdims=True)


def gibbs(x, alpha):
    radius = (1 - alpha) * max(x.shape) / np.sqrt(2)
    return masked(x, lambda d, h, w: np.sqrt(d * d + h * h + w * w) <= radius, (0, 1, 2))


def missing_wedge(x, angle, axes):
    kept, lost = map("DHW".index, axes)
    slope = np.tan(np.radians(angle))
    return masked(x, lambda *k: abs(k[lost]) <= slope * abs(k[kept]), (kept, lost))


def sharpen(x, strength, sigma=None):
    if sigma is None:
        return x - strength * scipy.ndimage.laplace(x, mode="nearest")
    return x + strength * (x - scipy.ndimage.gaussian_filter(x, sigma, mode="nearest", truncate=3))


def curve(x, v):
    corners = np.linspace(x.min(), x.max(), v["pieces"] + 1)
    return np.interp(x, corners, x.min() + np.ptp(x) * v["heights"][: len(corners)])


def window(shape, v):
    along = zip(shape, v["centre"] * shape, np.hypot(v["sigma"] * shape, 12**-0.5), strict=True)
    d, h, w = np.ix_(*[scipy.stats.norm.pdf(range(n), centre, sigma) for n, centre, sigma in along])
    bell = d * h * w
    return v["strength"] * (bell - bell.min()) / np.ptp(bell)


def torn(section, line, apart, fill):
    one, other = line.reshape(2, 2) * (np.array(section.shape) - 1)
    normal = np.array([other[1] - one[1], one[0] - other[0]]) / np.linalg.norm(other - one)
    side = (np.moveaxis(np.indices(section.shape), 0, -1) - one) @ normal
    shift = np.rint(normal * apart)
    up, down = (scipy.ndimage.shift(section, s, order=0, cval=fill) for s in (shift, -shift))
    return np.where(abs(side) <= apart / 2, fill, np.where(side > 0, up, down))


def defects(x, v, step):
    x = x.copy()
    for k, section in enumerate(np.moveaxis(x, "DHW".index(step.axis), 0)):
        if v["defect"][k] == 0:
            section[...] = step.fill
        elif v["defect"][k] == 1:
            mean = section.mean()
            section[...] = mean + (section - mean) * v["contrast"][k] + v["offset"][k]
        elif v["defect"][k] == 2:
            section[...] = torn(section, v["line"][k], step.tear, step.fill)
    return x


def cutout(x, v, step):
    y = np.full_like(x, v["fill"]) if step.invert else x.copy()
    for start, size in zip(v["start"], v["size"], strict=True):
        if size.all():
            box = tuple(map(slice, start, start + size))
            y[box] = x[box] if step.invert else y[box].mean() if step.fill == "mean" else v["fill"]
    return y
