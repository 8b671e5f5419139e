"""Trains a small 3D U-Net from files, and prints the share of each step spent waiting for data.

python examples/train_unet.py                  makes its own scans, in a temporary folder
python examples/train_unet.py --data FOLDER    uses FOLDER/images/NAME and FOLDER/labels/NAME

With --save MODEL.pt, predict.py can then segment whole scans.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rpp3d
from rpp3d import transforms as T
from rpp3d.data import PatchLoader


def block(before: int, after: int, stride: int = 1) -> nn.Sequential:
    layers = []
    for channels, step in ((before, stride), (after, 1)):
        convolution = nn.Conv3d(channels, after, 3, step, 1)
        layers += [convolution, nn.InstanceNorm3d(after, affine=True), nn.LeakyReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.down = nn.ModuleList([block(channels, width), *(block(n, 2 * n, 2) for n in widths)])
        self.up = nn.ModuleList(nn.ConvTranspose3d(2 * n, n, 2, 2) for n in widths[::-1])
        self.merge = nn.ModuleList(block(2 * n, n) for n in widths[::-1])
        self.head = nn.Conv3d(width, classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [x := down(x) for down in self.down][:-1]
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def make_scans(folder: Path, count: int, shape: list[int]) -> None:
    """A ball with a core, brighter than the noise around it in four channels."""
    rng = np.random.default_rng(0)
    for n in range(count):
        axes = [np.arange(side, dtype=np.float32) - rng.uniform(0.3, 0.7) * side for side in shape]
        radius = np.sqrt(sum(axis**2 for axis in np.ix_(*axes))) / min(shape)
        label = (radius < 0.25).astype(np.uint8) + (radius < 0.12)
        image = rng.standard_normal((4, *shape), np.float32) + label
        for kind, data in (("images", image), ("labels", label)):
            (folder / kind).mkdir(exist_ok=True)
            rpp3d.io.write(folder / kind / f"{n}.nii", rpp3d.Volume(data))


def train(folder: Path, options: argparse.Namespace) -> None:
    images = sorted((folder / "images").iterdir())
    cases = [{"image": path, "label": folder / "labels" / path.name} for path in images]
    # What predicting must do too. Scans of our own making are already on a scale near 1.
    prepare = rpp3d.Pipeline(
        ([T.Normalize()] if options.data else [])
        + ([T.Resample(options.spacing)] if options.spacing else [])
    )
    augment = getattr(rpp3d.presets, options.preset)(options.patch)
    warm_up = min(options.steps // 2, 20)  # these steps compile kernels and find the foreground
    loader = PatchLoader(
        cases,
        rpp3d.Pipeline([*prepare.steps, *augment.steps], seed=0),
        options.batch,
        device=options.device,
        patches_per_case=-(-(warm_up + options.steps) * options.batch // len(cases)),
        gpu_bytes=options.gpu_gb * 1e9,
    )
    labels = (rpp3d.io.read(case["label"], label=True).data for case in cases)
    network = {
        "channels": rpp3d.io.open(images[0]).shape[0],
        "classes": options.classes or 1 + max(int(label.max()) for label in labels),
        "width": options.width,
    }
    model = UNet(**network).to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    batches, waited, total = iter(loader), 0.0, 0.0
    for step in range(-warm_up, options.steps):
        start = time.perf_counter()
        batch = next(batches)
        if options.device != "cpu":
            torch.cuda.current_stream().synchronize()  # so that augmenting counts as waiting
        wait = time.perf_counter() - start
        image, label = torch.as_tensor(batch["image"]), torch.as_tensor(batch["label"])
        loss = nn.functional.cross_entropy(model(image.float()), label[:, 0].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        value, took = loss.item(), time.perf_counter() - start
        if step >= 0:
            waited, total = waited + wait, total + took
            print(f"step {step}: loss {value:.3f}, {took * 1e3:.1f} ms, {wait / took:.1%} waiting")
    print(f"{waited / total:.1%} of the time was spent waiting for data")
    if options.save:
        saved = {"network": network, "prepare": prepare.to_dict(), "patch": options.patch}
        torch.save(saved | {"weights": model.state_dict()}, options.save)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a folder with images/ and labels/")
    parser.add_argument("--cases", type=int, default=4, help="the number of scans to make")
    parser.add_argument("--shape", type=int, nargs=3, default=[155, 240, 240], help="their size")
    parser.add_argument("--classes", type=int, help="with the background; default: from the labels")
    parser.add_argument("--spacing", type=float, nargs=3, help="to train at, in mm along D, H, W")
    parser.add_argument("--save", type=Path, metavar="MODEL.pt", help="for predict.py")
    parser.add_argument("--preset", choices=("nnunet", "unet3d"), default="nnunet")
    parser.add_argument("--patch", type=int, default=128, help="a multiple of 8, from 16")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--width", type=int, default=32, help="channels at the finest level")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--gpu-gb", type=float, default=0, help="for cases to stay on the GPU")
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as made:
        if not options.data:
            make_scans(Path(made), options.cases, options.shape)
        train(options.data or Path(made), options)


if __name__ == "__main__":
    main()
