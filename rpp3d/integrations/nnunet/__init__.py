"""A trainer for nnU-Net. `python -m rpp3d.integrations.nnunet` prints the folder to find it in."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpp3d.integrations.nnunet._trainer import nnUNetTrainer_rpp3d

__all__ = ["nnUNetTrainer_rpp3d"]


if not TYPE_CHECKING:  # to which any name would then seem to exist

    def __getattr__(name: str) -> Any:
        """Importing nnU-Net takes seconds, which printing the folder does without."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rpp3d.integrations.nnunet import _trainer

        return getattr(_trainer, name)
