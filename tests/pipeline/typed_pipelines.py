"""What a type checker knows of pipelines, the loader and files. mypy checks this; nothing runs it.

Each `type: ignore` marks a call that must be refused, since mypy reports one that is not needed.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

from rpp3d import Pipeline, Volume, io
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, list_cases

ROLES = {"tips": "points"}
PIPE = Pipeline([T.RandomFlip(), T.RandomCrop(3)], roles=ROLES, dtype={"label": torch.int64})


def calls(tensor: torch.Tensor, array: NDArray[np.float32], volume: Volume) -> None:
    assert_type(PIPE(tensor, ids=[1, "a"], epoch=0, spacing=(1, 2.5, 1)), torch.Tensor)
    assert_type(PIPE(array, ids=tensor, locations=T.find_foreground(array)), NDArray[np.float32])
    assert_type(PIPE(volume), Volume)
    assert_type(PIPE([volume], ids=range(1)), list[Volume])
    assert_type(PIPE([tensor]), torch.Tensor | Sequence[torch.Tensor])
    assert_type(PIPE({"image": tensor, "name": ["a"]}), dict[str, Any])
    PIPE(tensor, id=1)  # type: ignore[call-overload]
    PIPE("scan.nii")  # type: ignore[type-var]


def draws(tensor: torch.Tensor, batch: dict[str, torch.Tensor]) -> None:
    draw = PIPE.draw(batch)
    assert_type(PIPE.apply(draw, tensor), torch.Tensor)
    assert_type(PIPE.apply(draw, batch), dict[str, Any])
    assert_type(PIPE.invert(draw, tensor, swap_channels={"W": [(1, 2)]}), torch.Tensor)
    assert_type(PIPE.invert(draw, batch, fill={"label": 3}, skip="functions"), dict[str, Any])


def files(folder: Path, rows: NDArray[np.int64]) -> None:
    cases, gpu = list_cases(folder), torch.device("cuda")
    loader = PatchLoader(cases, PIPE, 2, device=gpu, locations=[[[1, 2, 3]], [], {1: rows}])
    assert_type(next(iter(loader)), dict[str, Any])
    assert_type(io.read(folder, start=(1, 2, 3), size=rows[0]), Volume)
    assert_type(io.open("a.zarr", affine=np.eye(4))[0, 1:3, ...], NDArray[Any])
