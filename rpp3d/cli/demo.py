"""`rpp3d demo` flips a real MRI, checks the result and saves a picture."""

import functools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rpp3d
from rpp3d.cli.devices import first_backend, open_backend
from rpp3d.errors import BackendError
from rpp3d.io.formats import writing
from rpp3d.optional import need

_PATCH = (20, 88, 88)
_SAMPLES = 64
_SHOWN = ("W", "H", "D", "DHW")


def demo(backend: str | None, picture: Path) -> None:
    kind, transfer = (backend, open_backend(backend)) if backend else first_backend()
    rng = np.random.default_rng(0)
    batch = _cut_batch(rng)
    flags = rng.random((_SAMPLES, 3)) < 0.5
    flags[: len(_SHOWN)] = [[letter in axes for letter in "DHW"] for axes in _SHOWN]

    x = transfer.put(batch)
    out = rpp3d.flip(x, flags)
    flipped = transfer.get(out)
    for sample, got, row in zip(batch, flipped, flags, strict=True):
        if not np.array_equal(got, np.flip(sample, tuple(np.flatnonzero(row) + 1))):
            raise BackendError("the result differs from numpy.flip; please report this")

    times = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(5):
            rpp3d.flip(x, flags, out=out)
        transfer.wait()
        times.append((time.perf_counter() - start) / 5)
    seconds = statistics.median(times)
    with writing(picture) as partial:
        _draw(batch, flipped).save(partial, "PNG")
    print(f"back end  {kind}: {transfer.description}")
    print(f"batch     {'×'.join(map(str, batch.shape))} {batch.dtype}, cut from nibabel's MRI")
    print("check     equal to numpy.flip")
    print(f"speed     {seconds * 1e3:.3f} ms, {2 * batch.nbytes / seconds / 1e9:.1f} GB/s moved")
    print(f"picture   {picture}")


def _cut_batch(rng: np.random.Generator) -> NDArray[Any]:
    nibabel = need("nibabel")
    path = Path(nibabel.__file__).parent / "tests" / "data" / "example4d.nii.gz"
    scan = np.asarray(nibabel.load(path).dataobj, np.float32).T  # two time points as channels
    centred = (np.array(scan.shape[1:]) - _PATCH) // 2
    starts = centred + rng.integers(-2, 3, (_SAMPLES, 3))
    boxes = [tuple(map(slice, start, start + _PATCH)) for start in starts]
    return np.array([scan[:, *box] for box in boxes], order="C")


def _draw(before: NDArray[Any], after: NDArray[Any]) -> Any:
    """One axial slice of each of the first samples, above the same slice of its result."""
    image = need("PIL.Image", "pillow")
    side, header = 3 * _PATCH[1], 24
    sheet = image.new("L", (side * len(_SHOWN), 2 * (side + header)))
    label = functools.partial(
        need("PIL.ImageDraw", "pillow").Draw(sheet).text, fill=255, font_size=16
    )
    white = np.percentile(before[0], 99.5)
    for column, axes in enumerate(_SHOWN):
        for row, (batch, text) in enumerate(((before, "before"), (after, f"flipped along {axes}"))):
            pixels = np.clip(batch[column, 0, 5, ::-1] / white * 255, 0, 255).astype(np.uint8)
            left, top = column * side, row * (side + header)
            sheet.paste(image.fromarray(pixels).resize((side, side)), (left, top + header))
            label((left + 8, top + 4), text)
    return sheet
