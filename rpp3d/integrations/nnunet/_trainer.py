"""nnU-Net's trainer, with the augmentation moved from its workers to its device."""

import math
from typing import Any

import numpy as np

from rpp3d import presets
from rpp3d.errors import ArgumentError
from rpp3d.optional import need

_PACKAGE = "nnunetv2>=2.8.1"
_Trainer = need("nnunetv2.training.nnUNetTrainer.nnUNetTrainer", _PACKAGE).nnUNetTrainer
_Plans = need("nnunetv2.utilities.plans_handling.plans_handler", _PACKAGE).PlansManager
_CUDA = need("torch").device("cuda")


def _refuse(what: str) -> ArgumentError:
    return ArgumentError(
        f"nnUNetTrainer_rpp3d does not cover {what}; train it with one of nnU-Net's own trainers, "
        "such as -tr nnUNetTrainer"
    )


class nnUNetTrainer_rpp3d(_Trainer):  # type: ignore[misc, valid-type]
    """Workers only cut patches, and `presets.nnunet` augments each batch on the device."""

    # nnU-Net looks these names up in its own constructor, to save them in checkpoints.
    def __init__(
        self,
        plans: dict[str, Any],
        configuration: str,
        fold: int | str,
        dataset_json: dict[str, Any],
        device: Any = _CUDA,
    ) -> None:
        chosen = _Plans(plans).get_configuration(configuration)
        if len(chosen.patch_size) != 3:
            raise _refuse(f"the configuration {configuration!r}, whose patches are 2D")
        if chosen.previous_stage_name is not None:
            raise _refuse(f"the configuration {configuration!r}, a later stage of a cascade")
        if device.type not in ("cpu", "cuda"):
            raise _refuse(f"the device {device}")
        for base in type(self).__mro__:
            if base not in (nnUNetTrainer_rpp3d, _Trainer) and (
                "get_training_transforms" in vars(base)
            ):
                raise _refuse(f"{base.__name__}, which has training transforms of its own")
        super().__init__(plans, configuration, fold, dataset_json, device)

    def get_training_transforms(
        self,
        patch_size: Any,
        rotation_for_DA: Any,
        deep_supervision_scales: Any,
        mirror_axes: Any,
        do_dummy_2d_data_aug: bool,
        use_mask_for_norm: Any = None,
        is_cascaded: bool = False,
        foreground_labels: Any = None,
        regions: Any = None,
        ignore_label: int | None = None,
    ) -> None:
        """Builds the pipeline from nnU-Net's settings, and leaves the workers no transform."""
        size = tuple(map(int, patch_size))
        in_plane = max(size) / size[0] > 3
        turn = math.pi if in_plane else math.pi / 6
        if (
            bool(do_dummy_2d_data_aug) != in_plane
            or not isinstance(rotation_for_DA, tuple | list)
            or not np.allclose(rotation_for_DA, (-turn, turn))
        ):
            raise _refuse(f"rotations other than nnU-Net's default for a patch of {size}")
        if regions is not None and ignore_label is not None:
            regions = [*regions, ignore_label]
        if deep_supervision_scales is not None:
            deep_supervision_scales = [tuple(map(float, s)) for s in deep_supervision_scales]
        self.pipeline = presets.nnunet(
            size,
            crop="center",
            mirror_axes="".join("DHW"[axis] for axis in mirror_axes or ()),
            mask_channels=[c for c, masked in enumerate(use_mask_for_norm or ()) if masked],
            regions=regions,
            deep_supervision_scales=deep_supervision_scales,
        )
        self.print_to_log_file(f"rpp3d augments on {self.device}: {self.pipeline!r}")

    def train_step(self, batch: dict[str, Any]) -> Any:
        image, label = (batch[key].to(self.device, non_blocking=True) for key in ("data", "target"))
        out = self.pipeline({"image": image, "label": label})
        target = list(out["label_scales"]) if "label_scales" in out else out["label"]
        return super().train_step({**batch, "data": out["image"], "target": target})
