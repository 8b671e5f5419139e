"""The second table of cliffs.py: stencils, searches and artefacts, each with a twin in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import rpp3d
from rpp3d import transforms as T

from .cliff_ops import Tensor, Trial, cubes

_CORNER = (slice(40),) * 3  # the part that a stencil's twin checks


def _step(x: Tensor, step: object, twin: Callable[[Tensor, dict], Tensor], key="image") -> Trial:
    """`twin` gets the last plane of x, and what the step drew for the batch."""
    pipe, batch = rpp3d.Pipeline([step], seed=0), {key: x}
    draw = pipe.draw(batch)
    return Trial(
        x,
        lambda: pipe(batch)[key],
        lambda v, _: twin(v, draw.steps[0][1]),
        replay=lambda: pipe.apply(draw, batch)[key],
    )


def _neighbourhoods(v: Tensor) -> Tensor:
    """The 27 voxels around each one of the corner, with repeated edges."""
    padded = functional.pad(v[None, :41, :41, :41], (1,) * 6, "replicate")[0]
    return padded.unfold(0, 3, 1).unfold(1, 3, 1).unfold(2, 3, 1).flatten(3)[_CORNER]


def _cross(v: Tensor) -> Tensor:
    """Each voxel of the corner, and the six that touch its faces."""
    return _neighbourhoods(v)[..., [4, 10, 12, 13, 14, 16, 22]]


def _median(x: Tensor) -> Trial:
    return Trial(x, lambda: rpp3d.median_filter(x), lambda v, _: _neighbourhoods(v).median(-1)[0])


def _sharpen(x: Tensor) -> Trial:
    def twin(v: Tensor, _: Tensor) -> Tensor:
        return v[_CORNER] - 0.25 * (_cross(v).sum(-1) - 7 * v[_CORNER])

    return Trial(x, lambda: rpp3d.sharpen(x, 0.25), twin)


def _rescale(x: Tensor) -> Trial:
    def twin(v: Tensor, _: dict) -> Tensor:
        if v.is_cuda:
            low, high = v.flatten().sort()[0][[round(q * (v.numel() - 1)) for q in (0.01, 0.99)]]
        else:
            low, high = np.percentile(v.numpy(), (1, 99))
        return ((v[_CORNER] - low) / (high - low)).clamp(0, 1)

    return _step(x, T.Rescale(percentiles=(1, 99)), twin)


def _ghosting(x: Tensor) -> Trial:
    def twin(v: Tensor, _: dict) -> Tensor:
        length = v.shape[1]
        gains = 1 - 0.5 * (torch.arange(length, device=v.device) % (length // 4) == 0)
        spectrum = torch.fft.fft(v[:40, :, :40], dim=1) * torch.fft.ifftshift(gains)[:, None]
        return torch.fft.ifft(spectrum, dim=1).real

    return _step(x, T.Ghosting(0.5, axes="H"), twin)


def _cutout(x: Tensor) -> Trial:
    def twin(v: Tensor, drawn: dict) -> Tensor:
        start, size = (drawn[name][-1].reshape(3).astype(int) for name in ("start", "size"))
        box, v = tuple(map(slice, start, start + size)), v.clone()
        v[box] = v[box].mean()
        return v

    return _step(
        x, T.Cutout(dict(zip("DHW", np.array(x.shape[2:]) // 2, strict=True)), fill="mean"), twin
    )


def _mixup(x: Tensor) -> Trial:
    def twin(v: Tensor, drawn: dict) -> Tensor:
        share, partner = float(drawn["share"][-1]), drawn["order"].argsort()[-1]
        return share * v + (1 - share) * x[partner, -1].float()

    return _step(x, T.MixUp(), twin)


def _antialias(x: Tensor) -> Trial:
    """Halves H and W, as PyTorch smooths only along two axes."""
    shape = [x.shape[2], x.shape[3] // 2, x.shape[4] // 2]

    def twin(v: Tensor, _: Tensor) -> Tensor:
        return functional.interpolate(v[None, :4], shape[1:], mode="bilinear", antialias=True)[0]

    return Trial(x, lambda: rpp3d.resize(x, shape, antialias=True), twin)


def _argmax(x: Tensor) -> Trial:
    shape = [x.shape[2], x.shape[3] * 5 // 4, x.shape[4] * 5 // 4]

    def twin(*_: Tensor) -> Tensor:
        slices = x[-1:, :, :4].float()
        resized = functional.interpolate(slices, [4, *shape[1:]], mode="trilinear")[0]
        return resized.argmax(0).float()

    return Trial(x, lambda: rpp3d.resize(x, shape, argmax=True), twin, 1e-3)


def _masks(x: Tensor) -> Tensor:
    """A third of the cubes, as labels of one byte, or of two for an input of two."""
    return cubes(x, torch.int16 if x.element_size() == 2 else torch.uint8).remainder_(3).eq_(0)


def _search(x: Tensor) -> Trial:
    size, masks = [side // 2 for side in x.shape[2:]], _masks(x)

    def twin(v: Tensor, drawn: dict) -> Tensor:
        start = drawn["start"][-1].astype(int)
        box = v[tuple(map(slice, start, start + size))]
        return box if box.any() else box + 1

    return _step(masks, T.RandomCrop(size, foreground=1), twin, "label")


def _dilate(x: Tensor) -> Trial:
    step = T.RandomMorphology(1, ["dilate"], exclusive=False)
    return _step(_masks(x), step, lambda v, _: _cross(v).amax(-1), "label")


def _components(x: Tensor) -> Trial:
    """Each mask is a bar along the whole of W, and so one component, which must go."""
    masks = _masks(x).zero_()
    masks[:, :, : x.shape[2] // 2, : x.shape[3] // 2] = 1
    return _step(masks, T.DropComponent(0.5), lambda v, _: 0 * v, "label")


STEPS: dict[str, Callable[[Tensor], Trial]] = {
    "median": _median,
    "sharpen": _sharpen,
    "percentiles": _rescale,
    "ghosting": _ghosting,
    "cutout": _cutout,
    "MixUp": _mixup,
    "antialias": _antialias,
    "argmax": _argmax,
    "search": _search,
    "dilate": _dilate,
    "components": _components,
}
