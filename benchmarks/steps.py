"""Single steps in a pipeline, beside those of TorchIO, kornia, MONAI and CuPy."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.ndimage
import torch
from scipy.spatial.transform import Rotation

import rpp3d
from rpp3d import presets
from rpp3d import transforms as T

from .harness import Call, Case, random_tensor

SIDE = 128


def lazily(make: Callable[[], Call]) -> Call:
    """A peer that is imported when it is first timed."""
    made = functools.cache(make)
    return lambda: made()()


def torchio(name: str, x: torch.Tensor, **arguments) -> dict[str, Call]:
    def make() -> Call:
        tio = importlib.import_module("torchio")
        kind = tio.ScalarImage if x.is_floating_point() else tio.LabelMap
        batch = tio.SubjectsBatch.from_subjects([tio.Subject(x=kind(sample)) for sample in x])
        return functools.partial(getattr(tio, name)(**arguments), batch)

    return {"TorchIO": lazily(make)}


def monai(name: str, x: torch.Tensor, **arguments) -> dict[str, Call]:
    def make() -> Call:
        importlib.import_module("monai.data").set_track_meta(False)
        step = getattr(importlib.import_module("monai.transforms"), name)(**arguments)
        return (lambda: step(x)) if name == "MixUp" else lambda: [step(sample) for sample in x]

    return {"MONAI": lazily(make)}


def kornia_affine(x: torch.Tensor) -> Call:
    step = importlib.import_module("kornia.augmentation").RandomAffine3D(30.0, p=1.0)
    return lambda: step(x)


def cupyx_median(x: torch.Tensor, size: int) -> Call:
    array = importlib.import_module("cupy").from_dlpack(x)
    median = importlib.import_module("cupyx.scipy.ndimage").median_filter
    return lambda: median(array, (1, 1, size, size, size))


def in_k_space(x: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return np.fft.ifftn(np.fft.fftn(x) * np.fft.ifftshift(gains)).real


def spike(x: np.ndarray, v: dict) -> np.ndarray:
    periods = np.floor(v["position"][0] * SIDE) - SIDE // 2
    wave = np.cos(2 * np.pi / SIDE * np.tensordot(periods, np.indices(x.shape), 1))
    return x + v["intensity"] * abs(x).mean() * wave


def ghosting(x: np.ndarray, v: dict) -> np.ndarray:
    along = np.indices(x.shape)[v["axis"]]
    return in_k_space(x, 1 - v["intensity"] * (along % (SIDE // v["count"]) == 0))


def turned(x: np.ndarray, degrees: np.ndarray, shift: np.ndarray | int = 0) -> np.ndarray:
    turn, centre = Rotation.from_euler("xyz", degrees, degrees=True), np.full(3, (SIDE - 1) / 2)
    offset = centre - turn.apply(centre) + shift
    return scipy.ndimage.affine_transform(
        x, turn.as_matrix(), offset, order=1, mode="grid-constant"
    )


def motion(x: np.ndarray, v: dict) -> np.ndarray:
    spectrum = np.fft.fft(x, axis=0)
    for first, degrees, shift in zip((42, 84), v["degrees"], v["shift"], strict=True):
        spectrum[first:] = np.fft.fft(turned(x, degrees, shift), axis=0)[first:]
    return np.fft.ifft(spectrum, axis=0).real


def gibbs(x: np.ndarray, v: dict) -> np.ndarray:
    distance = np.linalg.norm(np.indices(x.shape) - (SIDE - 1) / 2, axis=0)
    return in_k_space(x, distance <= (1 - v["alpha"]) * SIDE / math.sqrt(2))


def blurred(x: np.ndarray, v: dict, mode: str = "mirror") -> np.ndarray:
    return scipy.ndimage.gaussian_filter(x, v["sigma"], truncate=3, mode=mode)


def unsharp(x: np.ndarray, v: dict) -> np.ndarray:
    return x + v["strength"] * (x - blurred(x, v, "nearest"))


def curve(x: np.ndarray, v: dict) -> np.ndarray:
    return np.interp(x, np.linspace(x.min(), x.max(), 10), x.min() + np.ptp(x) * v["heights"])


def window(v: dict) -> np.ndarray:
    centre, sigma = v["centre"] * SIDE, np.hypot(v["sigma"] * SIDE, 12**-0.5)
    bell = np.exp(-0.5 * (((np.indices([SIDE] * 3).T - centre) / sigma) ** 2).sum(-1)).T
    return (bell - bell.min()) / np.ptp(bell)


def local_gamma(x: np.ndarray, v: dict) -> np.ndarray:
    powered = x.min() + np.ptp(x) * ((x - x.min()) / np.ptp(x)) ** v["0_exponent"]
    return x + window(v) * (powered - x)


def bias(x: np.ndarray, v: dict) -> np.ndarray:
    d, h, w = np.ix_(*[np.linspace(-1, 1, SIDE)] * 3)
    terms = (d**i * h**j * w**k for i, j, k in np.ndindex(4, 4, 4) if i + j + k < 4)
    return x * np.exp(sum(map(np.multiply, terms, v["coefficients"])))


def case(name: str, x: torch.Tensor, steps: list, target=None, reads: int = 1, **more) -> Case:
    """The steps must read x so many times.

    Each comes with a function that gives the right result, from a volume and what was drawn for it.
    """
    pipe = rpp3d.Pipeline([step for step, _ in steps], seed=0)

    def check() -> None:
        draw, expected = pipe.draw(x), x[-1, 0].double().cpu().numpy()
        for (step, reference), (_, drawn) in zip(steps, draw.steps, strict=True):
            columns = (0,) * hasattr(step, "per_channel")
            expected = reference(
                expected, {k: v[-1, *columns] for k, v in drawn.items() if v.ndim > 1}
            )
        got = pipe.apply(draw, x)[-1, 0].cpu().numpy()
        np.testing.assert_allclose(got, expected, 0, 1e-4 * np.ptp(expected))

    name, target = f"{name}, {len(x)}×1×{SIDE}³ f32", target if x.is_cuda else None
    return Case(name, lambda: pipe(x), check, (reads + 1) * x.nbytes, target, **more)


def median(x: torch.Tensor, size: int) -> Case:
    peer = "cupyx" if x.is_cuda else "SciPy"
    calls = {
        "cupyx": lazily(lambda: cupyx_median(x, size)),
        "SciPy": lambda: scipy.ndimage.median_filter(x.numpy(), (1, 1, size, size, size)),
    }
    steps = [(T.Median(size), lambda x, v: scipy.ndimage.median_filter(x, size))]
    goal = (f"× faster than {peer}", 5 if size == 3 else None)
    return case(f"`Median` of {size}³", x, steps, peers={peer: calls[peer]}, peer_target=goal)


def mixup(x: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.MixUp()], seed=0)

    def check() -> None:
        drawn = (draw := pipe.draw(x)).steps[0][1]
        share = x.new_tensor(drawn["share"]).view(-1, 1, 1, 1, 1)
        expected = share * x + (1 - share) * x[drawn["order"].argsort()]
        torch.testing.assert_close(pipe.apply(draw, x), expected)

    name, target = f"`MixUp`, {len(x)}×1×{SIDE}³ f32", ("× copy", 1.3 if x.is_cuda else None)
    peers = monai("MixUp", x, batch_size=len(x))
    return Case(name, lambda: pipe(x), check, 3 * x.nbytes, target, peers)


def blocks(count: int, device: torch.device, classes: int) -> torch.Tensor:
    label = torch.randint(classes, (count, 1, *[SIDE // 16] * 3), device=device, dtype=torch.uint8)
    return label.repeat_interleave(16, 2).repeat_interleave(16, 3).repeat_interleave(16, 4)


def labels_to_image(label: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.LabelsToImage()], seed=0)

    def check() -> None:
        image = pipe({"label": label})["image"][0]
        parts = [torch.std_mean(image[label[0] == k]) for k in label[0].unique()]
        std, mean = torch.tensor(parts).T
        assert 0.009 < std.min() < std.max() < 0.11 and 0.09 < mean.min() < 0.3 < mean.max() < 0.91

    name = f"`LabelsToImage`, {len(label)}×{SIDE}³ u8 with 32 labels"
    target, peers = ("× copy", 1.3 if label.is_cuda else None), torchio("LabelsToImage", label)
    return Case(name, lambda: pipe({"label": label}), check, 5 * label.nbytes, target, peers)


def cascade(label: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.OneHot([1, 2, 3]), T.RandomMorphology(), T.DropComponent()], seed=0)

    def check() -> None:
        masks = pipe({"label": label})["label"]
        assert masks.sum(1).max() == 1 and (masks[:, :1] != (label == 1)).any()

    name = f"`OneHot`, `RandomMorphology` and `DropComponent`, {len(label)}×{SIDE}³, 3 masks, mean"
    return Case(name, lambda: pipe({"label": label}), check, 4 * label.nbytes, mean_of=30)


def da5(image: torch.Tensor, label: torch.Tensor) -> Case:
    pipe, batch = presets.nnunet_da5(SIDE, crop="center", seed=0), {"image": image, "label": label}

    def theirs() -> Call:
        path = "nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5"
        trainer, turn = importlib.import_module(path).nnUNetTrainerDA5, (-math.pi / 6, math.pi / 6)
        recipe = trainer.get_training_transforms([SIDE] * 3, turn, None, (0, 1, 2), False)
        samples = list(zip(image.cpu(), label.cpu(), strict=True))
        np.random.seed(0)  # it draws from the global state
        return lambda: [recipe(image=x.clone(), segmentation=y.clone()) for x, y in samples]

    def check() -> None:
        for _ in range(200 if image.is_cuda else 20):
            out = pipe(batch)
            assert (
                out["image"].isfinite().all() and 0 <= out["label"].min() < out["label"].max() < 4
            )

    name = f"nnU-Net's DA5, {len(image)}×4×{SIDE}³ with labels, mean"
    target = ("µs", 3000) if image.is_cuda else None
    peers, counts = (
        {"batchgeneratorsv2 on one core": lazily(theirs)},
        (1000 if image.is_cuda else 100, 8),
    )
    return Case(
        name, lambda: pipe(batch), check, 2 * (image.nbytes + label.nbytes), target, peers, *counts
    )


def cases(gpu: bool) -> Iterator[Case]:
    x = random_tensor(
        (8 if gpu else 1, 1, SIDE, SIDE, SIDE), torch.float32, "cuda" if gpu else "cpu"
    )
    peers = torchio("Spike", x, intensity=(1, 3))
    yield case("`Spike`", x, [(T.Spike(), spike)], ("µs", 130), peers=peers)
    peers = torchio("Ghosting", x, intensity=(0.5, 1))
    yield case("`Ghosting`", x, [(T.Ghosting(), ghosting)], ("µs", 400), peers=peers)
    peers = torchio("Motion", x, degrees=(-10, 10), translation=(-10, 10))
    yield case("`Motion`, two movements", x, [(T.Motion(), motion)], ("µs", 1000), peers=peers)
    peers = monai("RandGibbsNoise", x, prob=1)
    yield case("`Gibbs`", x, [(T.Gibbs(), gibbs)], ("µs", 700), peers=peers)
    steps = [(T.GaussianBlur((0.5, 1)), blurred), (T.Sharpen((10, 30), sigma=(0.5, 1)), unsharp)]
    peers = monai("RandGaussianSharpen", x, prob=1)
    yield case("`Sharpen` by two blurs", x, steps, ("µs", 300), peers=peers)
    steps = [(T.Sharpen(0.5), lambda x, v: x - 0.5 * scipy.ndimage.laplace(x, mode="nearest"))]
    yield case("`Sharpen` by the Laplacian", x, steps)
    yield from (median(x, size) for size in (3, 5))

    bound, peers = ("× copy", 1.3), monai("RandHistogramShift", x, prob=1)
    steps = [(T.HistogramShift(), curve)]
    yield case("`HistogramShift`, which reads twice", x, steps, bound, 2, peers=peers)
    steps = [(T.Local(T.Shift((1, 5))), lambda x, v: x + v["0_offset"] * window(v))]
    yield case("`Local` shift", x, steps, bound)
    steps = [(T.Local(T.Gamma((1.5, 4))), local_gamma)]
    yield case("`Local` gamma, which reads twice", x, steps, bound, 2)
    yield mixup(x if gpu else torch.cat([x, -x]))
    yield labels_to_image(blocks(len(x), x.device, 32))
    label = blocks(2 if gpu else 1, x.device, 4)
    yield cascade(label)
    yield da5(random_tensor((len(label), 4, *x.shape[2:]), x.dtype, x.device.type), label.short())

    steps = [(T.RandomAffine((-30, 30)), lambda x, v: turned(x, v["degrees"]))]
    peers = torchio("Affine", x, degrees=(-30, 30)) | {"kornia": lazily(lambda: kornia_affine(x))}
    yield case("`RandomAffine` ±30°", x, steps, peers=peers)
    peers = torchio("Blur", x, std=(0.5, 1))
    yield case("`GaussianBlur`", x, [(T.GaussianBlur((0.5, 1)), blurred)], peers=peers)
    yield case("`BiasField`", x, [(T.BiasField(), bias)], peers=torchio("BiasField", x))
