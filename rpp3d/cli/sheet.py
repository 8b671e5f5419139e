"""Draws a contact sheet: a column for each sample, and a row for each of three views."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.volume import Volume
from rpp3d.geometry.anatomy import orientation
from rpp3d.optional import need

Window = tuple[float, float]
_SIDE, _GAP, _HEADER = 256, 6, 26  # pixels
_PAPER, _INK = (32, 32, 36), (225, 225, 225)
# Of x, y and z in RAS: the axis that is cut, and those that run up and to the left. Radiologists
# see the patient's right on their left.
_VIEWS = ((2, 1, 0), (1, 2, 0), (0, 2, 1))
_LETTERS = "RAS"


class View(NamedTuple):
    grey: NDArray[np.uint8]
    label: NDArray[Any] | None
    extent: tuple[float, float]  # width and height in millimetres
    left: str
    top: str


def views(image: Volume, label: Volume | None, channel: int, window: Window) -> list[View]:
    """Axial, coronal and sagittal slices, along the array's axes that are nearest to those."""
    axes = orientation(image.affine)
    steps = tuple(
        slice(None, None, -1 if image.affine[k, a] > 0 else 1) for k, a in enumerate(axes)
    )
    voxels = image.data[channel].transpose(axes)[steps]
    classes = None if label is None else _classes(label.data).transpose(axes)[steps]
    extent = [image.spacing[a] * n for a, n in zip(axes, voxels.shape, strict=True)]
    found = []
    for order in _VIEWS:
        cut, up, left = order
        index, marks = voxels.shape[cut] // 2, None
        if classes is not None:
            stack = classes.transpose(order)
            if not stack[index].any() and stack.any():
                index = int(np.count_nonzero(stack, axis=(1, 2)).argmax())
            marks = np.array(stack[index])
        values = np.nan_to_num(voxels.transpose(order)[index].astype(float), nan=window[0])
        shade = (values.clip(*window) - window[0]) / (window[1] - window[0])
        grey = np.rint(shade * 255).astype(np.uint8)
        found.append(View(grey, marks, (extent[left], extent[up]), _LETTERS[left], _LETTERS[up]))
    return found


def _classes(label: NDArray[Any]) -> Any:
    """Regions, which are channels, become one number for each combination."""
    if len(label) == 1:
        return label[0]
    classes = np.zeros(label.shape[1:], np.uint32)
    for region in label:
        classes = classes * 3 + (region != 0)
    return classes


def contact_sheet(columns: Sequence[tuple[str, list[View]]]) -> Any:
    """All views share one scale, in pixels a millimetre."""
    extents = np.array([[view.extent for view in column] for _, column in columns])
    sizes = np.maximum(np.rint(extents * _SIDE / extents.max()), 1).astype(int)
    widths, heights = np.maximum(sizes[..., 0].max(1), 80), np.maximum(sizes[..., 1].max(0), 32)
    lefts = np.cumsum([_GAP, *(widths + _GAP)])
    tops = np.cumsum([_HEADER, *(heights + _GAP)])
    image = need("PIL.Image", "pillow")
    sheet = image.new("RGB", (int(lefts[-1]), int(tops[-1])), _PAPER)
    pen = need("PIL.ImageDraw", "pillow").Draw(sheet)
    small = {"fill": _INK, "font_size": 12, "stroke_width": 1, "stroke_fill": "black"}
    for c, (title, column) in enumerate(columns):
        pen.text((lefts[c] + widths[c] / 2, _HEADER / 2), title, _INK, anchor="mm", font_size=15)
        for r, view in enumerate(column):
            width, height = sizes[c, r].tolist()
            x = int(lefts[c] + (widths[c] - width) // 2)
            y = int(tops[r] + (heights[r] - height) // 2)
            sheet.paste(image.fromarray(_pixels(view, width, height)), (x, y))
            if c == 0:
                pen.text((x + 3, y + height / 2), view.left, anchor="lm", **small)
                pen.text((x + width / 2, y + 3), view.top, anchor="mt", **small)
    return sheet


def _pixels(view: View, width: int, height: int) -> NDArray[np.uint8]:
    image = need("PIL.Image", "pillow")
    grey = image.fromarray(view.grey).resize((width, height), image.Resampling.BILINEAR)
    pixels = np.array(grey.convert("RGB"))
    if view.label is not None:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip((height, width), view.label.shape, strict=True)
        )
        label = view.label[np.ix_(rows, columns)]
        around = np.pad(label, 1, "edge")
        neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
        outline = (label > 0) & np.any([other != label for other in neighbours], axis=0)
        for value in np.unique(label[outline]):
            pixels[outline & (label == value)] = _colour(int(value))
    return pixels


def _colour(label: int) -> list[int]:
    """Steps of the golden ratio keep the hues of near labels apart."""
    return [round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 1)]
