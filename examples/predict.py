"""Segments a whole scan with a model from train_unet.py, and saves the labels on the scan's grid.

python examples/predict.py MODEL.pt image.nii.gz prediction.nii.gz
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from train_unet import UNet

import rpp3d


@torch.no_grad()
def segment(
    model: Callable[[torch.Tensor], torch.Tensor],
    scan: rpp3d.Volume,
    prepare: rpp3d.Pipeline,
    patch: int,
    *,
    mirror: str = "DHW",
    batch: int = 2,
    device: str = "cpu",
) -> rpp3d.Volume:
    """`prepare` brings the scan to the intensities and the spacing that `model` was trained on."""
    scan = rpp3d.Volume(torch.as_tensor(scan.data, device=device), scan.affine)
    draw = prepare.draw(scan)
    image = prepare.apply(draw, scan).data.float()
    logits = rpp3d.predict(model, image, patch, mirror_axes=mirror, batch_size=batch)
    labels = prepare.invert(draw, logits, argmax=True)
    return rpp3d.Volume(labels.cpu().numpy(), scan.affine, is_label=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path, help="from train_unet.py --save")
    parser.add_argument("image", type=Path)
    parser.add_argument("prediction", type=Path)
    parser.add_argument("--mirror", default="DHW", help="the axes to average over; '' for none")
    parser.add_argument("--batch", type=int, default=2, help="patches at a time")
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    options = parser.parse_args()
    saved = torch.load(options.model, options.device, weights_only=True)
    model = UNet(**saved["network"]).to(options.device).eval()
    model.load_state_dict(saved["weights"])
    prediction = segment(
        model,
        rpp3d.io.read(options.image),
        rpp3d.Pipeline.from_dict(saved["prepare"]),
        saved["patch"],
        mirror=options.mirror,
        batch=options.batch,
        device=options.device,
    )
    rpp3d.io.write(options.prediction, prediction)


if __name__ == "__main__":
    main()
