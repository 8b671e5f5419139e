"""Draws what each step does to a scan: python examples/gallery.py image label gallery.png

It needs the `cli` extra. The picture shows the middle slice along H, with D upwards.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw

import rpp3d
from rpp3d import transforms as T

SIDE, COLUMNS, HEADER = 112, 8, 14
ON_IMAGES = {
    "original": T.Shift(0),
    "Spike": T.Spike(0.6),
    "Ghosting": T.Ghosting(0.8, 16, axes="W", restore=0.02),
    "Motion": T.Motion((-6, 6), (-4, 4), 5),
    "Gibbs": T.Gibbs(0.72),
    "MissingWedge": T.MissingWedge(50, axes="WD"),
    "LabelsToImage": T.LabelsToImage(),
    "Median": T.Median(5),
    "Sharpen": T.Sharpen(0.6),
    "HistogramShift": T.HistogramShift(5),
    "PoissonNoise": T.PoissonNoise(60),
    "Local(Shift)": T.Local(T.Shift(0.6), 0.15, (0.4, 0.6)),
    "Local(Blur)": T.Local(T.GaussianBlur(3), 0.25, (0.4, 0.6)),
    "SliceShift": T.SliceShift(p_slip=0.1, p_shift=0.1),
    "SliceDefects": T.SliceDefects(0.03, 0.06, 0.04),
    "Cutout, mean": T.Cutout({"D": (15, 40), "W": (15, 40)}, 3, fill="mean"),
    "Cutout, shuffle": T.Cutout({"D": (15, 40), "W": (15, 40)}, 3, fill="shuffle"),
    "Cutout, noise": T.Cutout({"D": (40, 70), "W": (40, 70)}, 3, fill="noise", invert=True),
    "MixUp": T.MixUp(20),
    "CutMix": T.CutMix(20),
    "uniform rotation": T.RandomAffine("uniform"),
}
ON_LABELS = {
    "label": T.Shift(0),
    "RandomMorphology": T.RandomMorphology((2, 4), classes=range(1, 21)),
    "DropComponent": T.DropComponent(classes=range(1, 21)),
}


def visible_result(step, batch: dict, key: str) -> np.ndarray:
    """The first sample's slice, from the first of some seeds that changes it."""
    for seed in range(1, 20):
        middle = rpp3d.Pipeline([step], seed=seed)(batch)[key][0, 0, :, SIDE // 2]
        if np.mean(middle != batch[key][0, 0, :, SIDE // 2]) > 0.02:
            break
    return middle[::-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("image", "label", "picture"):
        parser.add_argument(name)
    paths = parser.parse_args()
    case = {"image": rpp3d.io.read(paths.image), "label": rpp3d.io.read(paths.label, label=True)}
    prepare = rpp3d.Pipeline([T.Reorient(), T.Rescale(percentiles=(45, 99)), T.CenterCrop(SIDE)])
    # The second sample, which the first is mixed with, is upside down.
    batch = {key: np.stack([v.data, v.data[:, ::-1]]) for key, v in prepare(case).items()}
    colours = np.random.default_rng(0).integers(60, 256, (256, 3), np.uint8)
    colours[0] = 0

    steps = {**ON_IMAGES, **ON_LABELS}
    sheet = Image.new("RGB", (COLUMNS * SIDE, -(-len(steps) // COLUMNS) * (SIDE + HEADER)), "#222")
    for number, (name, step) in enumerate(steps.items()):
        if name in ON_LABELS:
            pixels = colours[visible_result(step, batch, "label").astype(int) % 256]
        else:
            pixels = (255 * visible_result(step, batch, "image").clip(0, 1)).astype(np.uint8)
        left, top = number % COLUMNS * SIDE, number // COLUMNS * (SIDE + HEADER)
        sheet.paste(Image.fromarray(pixels), (left, top + HEADER))
        ImageDraw.Draw(sheet).text((left + 2, top + 1), name, "white")
    sheet.quantize(128).save(paths.picture, optimize=True)


if __name__ == "__main__":
    main()
