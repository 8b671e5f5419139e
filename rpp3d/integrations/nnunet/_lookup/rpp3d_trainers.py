"""nnU-Net puts this folder on the path and imports all that is in it, so it holds nothing else."""

from rpp3d.integrations.nnunet import nnUNetTrainer_rpp3d, nnUNetTrainerDA5_rpp3d

__all__ = ["nnUNetTrainerDA5_rpp3d", "nnUNetTrainer_rpp3d"]
