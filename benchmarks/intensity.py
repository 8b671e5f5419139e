"""Single pointwise ops, and percentiles."""

from collections.abc import Iterator

import numpy as np
import torch

import rpp3d
from rpp3d.transforms import Rescale

from .harness import Case, cycle, random_tensor

VOLUME = {"dim": (2, 3, 4), "keepdim": True}


def z_score(x: torch.Tensor) -> torch.Tensor:
    std, mean = torch.std_mean(x, correction=0, **VOLUME)
    return (x - mean) / std


def gamma(x: torch.Tensor, exponent: float) -> torch.Tensor:
    low = x.amin(**VOLUME)
    spread = x.amax(**VOLUME) - low
    return ((x - low) / spread) ** exponent * spread + low


def rescale(x: torch.Tensor, percentiles: tuple[float, float]) -> torch.Tensor:
    fractions = torch.tensor(percentiles, device=x.device) / 100
    low, high = torch.quantile(x.flatten(2), fractions, dim=2)[..., None, None, None]
    return ((x - low) / (high - low)).clip_(0, 1)


def percentile_cases(gpu: bool) -> Iterator[Case]:
    count, q = 8 if gpu else 2, (0.5, 99.5)
    noise = random_tensor((count, 1, 128, 128, 128), torch.float32, "cuda" if gpu else "cpu")
    scan = (300 * noise).to(torch.int16)
    scan[..., :80, :] = -1024
    for name, x in (("f32", noise), ("int16, mostly air", scan)):
        host = x.cpu().numpy()

        def theirs(host=host):
            return np.percentile(host, q, axis=(2, 3, 4))

        def check(x=x, theirs=theirs) -> None:
            got = rpp3d.percentile(x, q).cpu().numpy()
            np.testing.assert_allclose(got, np.moveaxis(theirs(), 0, -1), 1e-6)

        yield Case(
            f"percentile, two of {count}×1×128³ {name}",
            lambda x=x: rpp3d.percentile(x, q),
            check,
            2 * x.nbytes,
            ("× copy", None) if gpu else ("× faster than NumPy", 5),
            {} if gpu else {"NumPy": theirs},
        )
    pipe = rpp3d.Pipeline([Rescale(percentiles=q)])
    yield Case(
        f"Rescale by two percentiles, {count}×1×128³ f32",
        lambda: pipe(noise),
        lambda: torch.testing.assert_close(pipe(noise), rescale(noise, q), atol=1e-4, rtol=0),
        2 * noise.nbytes,
        ("µs", 300) if gpu else None,
        {"torch": lambda: rescale(noise, q)},
    )


def cases(gpu: bool) -> Iterator[Case]:
    count = 8 if gpu else 2
    x = random_tensor((count, 4, 128, 128, 128), torch.float32, "cuda" if gpu else "cpu").abs_()
    out = None if gpu else torch.zeros_like(x)
    factors = cycle(np.random.default_rng(0).uniform(0.7, 1.5, (256, count, 4)))
    seeds, near_copy = cycle(range(256)), ("of copy", 0.85)

    def case(name, ours, theirs, target, fixed=False):
        def check() -> None:
            got = rpp3d.scale_shift(x, np.full((count, 4), 1.25), 1) if fixed else ours()
            torch.testing.assert_close(got, theirs(), atol=1e-4, rtol=1e-5)

        name = f"{name}, {count}×4×128³ f32"
        return Case(name, ours, check, 2 * x.nbytes, target if gpu else None, {"torch": theirs})

    yield case(
        "scale_shift by sample and channel",
        lambda: rpp3d.scale_shift(x, factors(), 1, out=out),
        lambda: x * 1.25 + 1,
        near_copy,
        fixed=True,
    )
    yield case("clip", lambda: rpp3d.clip(x, 0.5, 1, out=out), lambda: x.clip(0.5, 1), near_copy)
    yield case("log", lambda: rpp3d.log(x, out=out), x.log, near_copy)
    yield case("log1p", lambda: rpp3d.log1p(x, out=out), x.log1p, near_copy)

    def check_noise() -> None:
        assert abs((rpp3d.gaussian_noise(x, 0.1, seed=0) - x).std() - 0.1) < 1e-4

    noise = case(
        "gaussian_noise",
        lambda: rpp3d.gaussian_noise(x, 0.1, seed=seeds(), out=out),
        lambda: torch.randn_like(x).mul_(0.1).add_(x),
        near_copy,
    )
    noise.check = check_noise
    yield noise
    yield case(
        "normalize", lambda: rpp3d.normalize(x, out=out), lambda: z_score(x), ("× copy", 1.8)
    )
    yield case(
        "gamma", lambda: rpp3d.gamma(x, 0.7, out=out), lambda: gamma(x, 0.7), ("× copy", None)
    )
    last = x.contiguous(memory_format=torch.channels_last_3d)
    yield case(
        "normalize, channels last",
        lambda: rpp3d.normalize(last),
        lambda: z_score(last),
        ("× copy", 1.8),
    )
    yield from percentile_cases(gpu)
