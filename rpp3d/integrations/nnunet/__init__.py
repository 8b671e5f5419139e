"""Trainers and a predictor for nnU-Net 2.8.1 or later.

nnU-Net finds the trainers in the folder that `python -m rpp3d.integrations.nnunet` prints, if the
variable `nnUNet_extTrainer` names it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpp3d.integrations.nnunet._predictor import nnUNetPredictor_rpp3d
    from rpp3d.integrations.nnunet._trainer import nnUNetTrainer_rpp3d, nnUNetTrainerDA5_rpp3d

__all__ = ["nnUNetPredictor_rpp3d", "nnUNetTrainerDA5_rpp3d", "nnUNetTrainer_rpp3d"]


if not TYPE_CHECKING:  # a type checker would take any name to exist

    def __getattr__(name: str) -> Any:
        """Imports nnU-Net on first use. That takes seconds, and printing the folder avoids it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "_trainer" if "Trainer" in name else "_predictor"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
