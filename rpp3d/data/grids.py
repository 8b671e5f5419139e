"""Brings the volumes of a case onto one grid, or checks that they lie on one."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.types import Interpolation
from rpp3d.arrays.volume import Volume
from rpp3d.data.scans import MOST_STORED_BYTES, Scan
from rpp3d.data.store import Entry, Files
from rpp3d.errors import ArgumentError
from rpp3d.geometry.blocks import Box, box_of, cut_into_blocks
from rpp3d.geometry.grids import GRID_TOLERANCE, grid_distance
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.io.stored import Array
from rpp3d.ops.resample import resample_like

RULES = ("check", "trust", "resample")
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


class Grids(NamedTuple):
    """What to do with a volume that is not on the grid of its case."""

    rule: str
    label_interpolation: Interpolation
    files: Files

    def onto(self, scan: Scan, first: Scan, placed: Scan | None, is_label: bool) -> Scan:
        """The scan with the size of `first`, and the affine of `placed` if both have one."""
        size, affine = first.shape[1:], placed.affine if placed else None
        is_placed = affine is not None and scan.affine is not None
        if scan.shape[1:] != size:
            fault = f"{scan.name} measures {scan.shape[1:]}, and {first.name} {size}"
            if not (is_placed and placed is first):
                raise ArgumentError(
                    f"{fault}; they must lie on the same grid, or else both have an affine, as "
                    "io.open can give, for grids='resample'"
                )
            fault += "; they must lie on the same grid, or else pass grids='resample'"
        elif affine is None or scan.affine is None or self.rule == "trust":
            return scan
        elif (distance := grid_distance(affine, scan.affine, size)) > GRID_TOLERANCE:
            fault = (
                f"{scan.name} is on a different grid from {(placed or first).name}: its affine is "
                f"{scan.affine[:3].tolist()}, not {affine[:3].tolist()}, which is up to "
                f"{distance:.3g} voxels off. If their voxels do belong together, pass "
                "grids='trust', and if the affines are right, grids='resample'"
            )
        else:
            return scan
        if self.rule != "resample" or affine is None:
            raise ArgumentError(fault)
        interpolation: Interpolation = self.label_interpolation if is_label else "linear"
        return _ResampledScan(scan, size, affine, interpolation, self.files)


class _ResampledScan(Scan):
    """A scan as `resample_like` puts it on another grid, which is worked out box by box."""

    def __init__(
        self,
        scan: Scan,
        size: tuple[int, ...],
        affine: Floats,
        interpolation: Interpolation,
        files: Files,
    ) -> None:
        self._scan, self._interpolation, self._files = scan, interpolation, files
        self.name, self.shape, self.dtype = scan.name, (scan.shape[0], *size), scan.dtype
        self.affine, self.sources = affine, scan.sources
        self._matrix = np.linalg.solve(np.asarray(scan.affine), affine)  # to the scan's indices
        shift = _moved(np.rint(self._matrix[:3, 3]))
        self._is_shift = grid_distance(shift, self._matrix, size) <= GRID_TOLERANCE
        if self._is_shift:
            self._matrix, self.chunks = shift, scan.chunks
        self.variant = repr((scan.variant, size, self._matrix.tolist(), interpolation))
        self._entry = Entry.of(self.sources, "resampled", self.variant)

    def open(self) -> Array | None:
        if self._is_shift or self.nbytes > MOST_STORED_BYTES:
            self._scan.open()
            return None
        mapped = functools.partial(self._files.store.get, self._entry, self._resampled)
        voxels: Array = self._files.volume(self._entry, mapped)
        self._scan.check_unchanged()
        return voxels

    def _resampled(self) -> Array:
        out = np.empty(self.shape, self.dtype)
        for box in itertools.starmap(box_of, cut_into_blocks(self.shape[1:]).boxes):
            self._resample(box, out[:, *box])
        return out

    def read(self, box: Box, out: Array) -> None:
        if (voxels := self.open()) is None:
            self._resample(box, out)
        else:
            out[...] = voxels[:, *box]

    def _resample(self, box: Box, out: Array) -> None:
        bounds = np.array([[(part.start, part.stop) for part in box]]).transpose(0, 2, 1)
        ((low, high),) = _covering(self._matrix, bounds, self._scan.shape[1:], 1 - self._is_shift)
        matrix = _moved(-low) @ self._matrix @ _moved(bounds[0, 0])
        if self._is_shift or (low >= high).any():
            out[...] = 0
        if (low >= high).any():
            return
        voxels = self._scan.view(box_of(low, high))
        if self._is_shift:
            start = -matrix[:3, 3].astype(np.int64)
            out[:, *box_of(start, start + high - low)] = voxels
        else:
            grids = Volume(voxels, np.eye(4)), Volume(out, matrix)
            is_mask = self.dtype == bool and self._interpolation == "linear"
            how: Interpolation = "nearest" if is_mask else self._interpolation
            out[...] = resample_like(*grids, interpolation=how).data

    def written(self) -> Ints:
        """The result is zero beyond the scan, so unwritten parts of that count only if zero too."""
        scan, boxes = self._scan, self._scan.written()
        blank = (
            boxes is not None and cut_into_blocks(scan.shape[1:], scan.chunks, boxes).blank_voxel()
        )
        if boxes is None or not blank or scan.view(blank).any():
            boxes = np.array([[(0, 0, 0), scan.shape[1:]]])
        margin = 1 - self._is_shift
        around = boxes + np.array([[-margin], [margin]])
        return _covering(np.linalg.inv(self._matrix), around, self.shape[1:], margin)


def _moved(offset: Array) -> Floats:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def _covering(matrix: Floats, boxes: Ints, size: tuple[int, ...], margin: int) -> Ints:
    """Moves (K,2,3) starts and ends by a matrix, and gives the boxes around them within a size."""
    corners = np.where(_CORNERS, boxes[:, 1:] - 1, boxes[:, :1]) @ matrix[:3, :3].T + matrix[:3, 3]
    low, high = np.floor(corners.min(axis=1)) - margin, np.ceil(corners.max(axis=1)) + margin + 1
    return np.stack([low, high], axis=1).clip(0, size).astype(np.int64)
