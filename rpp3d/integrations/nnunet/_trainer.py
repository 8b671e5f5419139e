"""nnU-Net's trainers, fed by the patch loader and augmented on their device."""

import inspect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rpp3d import presets
from rpp3d import transforms as T
from rpp3d.integrations.nnunet import _resident
from rpp3d.integrations.nnunet._batches import AUGMENTED, Batches, CaseFiles, case_files
from rpp3d.integrations.nnunet._modules import nnunet
from rpp3d.integrations.nnunet._recipe import (
    Recipe,
    Targets,
    from_nnunet,
    in_3d,
    refusal,
    to_nnunet,
)
from rpp3d.integrations.nnunet._sampling import NnunetCrop
from rpp3d.optional import need

if TYPE_CHECKING:
    import torch
else:
    torch = need("torch")

_Trainer = nnunet("training.nnUNetTrainer.nnUNetTrainer").nnUNetTrainer
_DA5 = nnunet("training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5").nnUNetTrainerDA5
_dataset_class = nnunet("training.dataloading.nnunet_dataset").infer_dataset_class
_processes = nnunet("utilities.default_n_proc_DA").get_allowed_n_proc_DA
_CUDA = torch.device("cuda")

Loader = Iterator[dict[str, Any]]

# A class that has one of these of its own may rely on the batches of nnU-Net's workers.
_METHODS_THAT_SEE_BATCHES = (
    "train_step",
    "validation_step",
    "get_dataloaders",
    "get_validation_transforms",
)
_WARM_STEPS = 3  # after which training has taken the GPU memory that it needs


def _uses_loaders(cls: type) -> bool:
    """Whether a method of this very class names one of the trainer's loaders."""
    codes = [inspect.unwrap(own).__code__ for own in filter(inspect.isfunction, vars(cls).values())]
    for code in filter(inspect.iscode, codes):
        if {"dataloader_train", "dataloader_val"}.intersection(code.co_names):
            return True
        codes += code.co_consts  # which hold its inner functions
    return False


class nnUNetTrainer_rpp3d(_Trainer):  # type: ignore[misc, valid-type]
    """nnU-Net's default trainer, fed by the patch loader and augmented on the training device.

    Choose it with `nnUNetv2_train ... -tr nnUNetTrainer_rpp3d`. It samples patches as
    `nnUNetTrainer` does, and augments them with `rpp3d.presets.nnunet`. A class that derives from
    it can use two attributes:

    - `pipeline` is the augmentation. It exists once the loaders are made, and may then be replaced.
    - `use_patch_loader` says who cuts the patches. With True, the patch loader gives batches that
      are augmented and on the device. With False, nnU-Net's workers cut larger patches, and
      `train_step` augments them. The default, None, takes the patch loader, unless the class
      handles batches or loaders itself, or the patches are 2D and the cases do not fit on the GPU.

    >>> from rpp3d.integrations.nnunet import nnUNetTrainer_rpp3d
    >>> class WithGhosts(nnUNetTrainer_rpp3d):
    ...     def on_train_start(self):
    ...         super().on_train_start()
    ...         affine, *rest = self.pipeline.steps
    ...         steps = [affine, T.Ghosting(p=0.1), *rest]
    ...         self.pipeline = rpp3d.Pipeline(steps, **self.pipeline.options)
    >>> [base.__name__ for base in WithGhosts.__mro__[1:3]]
    ['nnUNetTrainer_rpp3d', 'nnUNetTrainer']
    """

    dataset_class: Any
    use_patch_loader: bool | None = None
    _recipe = Recipe(presets.nnunet, p_mask=0.5)
    _replaces: tuple[type, ...] = (_Trainer,)  # nnU-Net's classes that `_recipe` stands for

    # nnU-Net looks these names up in its own constructor, to save them in checkpoints.
    def __init__(
        self,
        plans: dict[str, Any],
        configuration: str,
        fold: int | str,
        dataset_json: dict[str, Any],
        device: torch.device = _CUDA,
    ) -> None:
        if device.type not in ("cpu", "cuda"):
            raise refusal(f"the device {device}")
        if base := self._overrider("get_training_transforms"):
            raise refusal(f"{base.__name__}, which has training transforms of its own")
        super().__init__(plans, configuration, fold, dataset_json, device)
        self._loaders: list[Batches] = []
        self._uploader: _resident.Uploader | None = None

    @property
    def _derived(self) -> list[type]:
        """This trainer's classes, apart from ours and those that ours stand for."""
        known = nnUNetTrainer_rpp3d, *self._replaces
        return [own for own in type(self).__mro__ if own not in known]

    def _overrider(self, method: str) -> type | None:
        return next((own for own in self._derived if method in vars(own)), None)

    @property
    def _is_2d(self) -> bool:
        return len(self.configuration_manager.patch_size) == 2

    def get_training_transforms(
        self,
        patch_size: Sequence[int],
        rotation_for_DA: tuple[float, float],
        deep_supervision_scales: Sequence[Sequence[float]] | None,
        mirror_axes: Sequence[int] | None,
        do_dummy_2d_data_aug: bool,
        use_mask_for_norm: Sequence[bool] | None = None,
        is_cascaded: bool = False,
        foreground_labels: Sequence[int] | None = None,
        regions: Sequence[int | Sequence[int]] | None = None,
        ignore_label: int | None = None,
    ) -> None:
        """Builds the pipeline from nnU-Net's settings, and leaves the workers no transform."""
        previous = foreground_labels if is_cascaded else None
        targets = Targets(deep_supervision_scales, previous, regions, ignore_label)
        self.pipeline = self._preset = self._recipe.pipeline(
            patch_size,
            rotation_for_DA,
            do_dummy_2d_data_aug,
            mirror_axes,
            use_mask_for_norm,
            targets,
        )
        self.print_to_log_file(f"rpp3d augments on {self.device}: {self.pipeline!r}")

    def _why_class_needs_workers(self) -> str | None:
        if self.use_patch_loader is not None:
            return None if self.use_patch_loader else "use_patch_loader is False"
        for method in _METHODS_THAT_SEE_BATCHES:
            if base := self._overrider(method):
                return f"{base.__name__} has its own {method}, and does not set use_patch_loader"
        if base := next(filter(_uses_loaders, self._derived), None):
            return f"{base.__name__} uses the loaders itself, and does not set use_patch_loader"
        return None

    def get_dataloaders(self) -> tuple[Loader, Loader]:
        """Gives the endless batches for training and for validation."""
        self._close_loaders()
        self._loaders = []
        self.dataset_class = self.dataset_class or _dataset_class(self.preprocessed_dataset_folder)
        if cause := self._why_class_needs_workers():
            return self._worker_loaders(cause)
        training, validation = map(case_files, self.get_tr_and_val_datasets())
        if training is None or validation is None:
            return self._worker_loaders("the cases are not plain .b2nd or unpacked .npy files")
        # Threads read a hundred small boxes for each step more slowly than processes do.
        if self._is_2d and not self.use_patch_loader and _resident.overflows(training, self.device):
            return self._worker_loaders(
                "the patches are 2D and the cases do not all fit on the GPU"
            )
        self._loaders = self._patch_loaders(training, validation)
        return self._loaders[0], self._loaders[1]

    def _worker_loaders(self, cause: str) -> tuple[Loader, Loader]:
        self.print_to_log_file(f"nnU-Net's workers cut the patches, as {cause}")
        loaders: tuple[Loader, Loader] = super().get_dataloaders()
        return loaders

    def _patch_loaders(
        self, training: list[CaseFiles], validation: list[CaseFiles]
    ) -> list[Batches]:
        labels, patch = self.label_manager, self.configuration_manager.patch_size
        scales = self._get_deep_supervision_scales()
        regions = labels.foreground_regions if labels.has_regions else None
        rotation, in_plane, size, mirrors = (
            self.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        )
        self.get_training_transforms(
            patch,
            rotation,
            scales,
            mirrors,
            in_plane,
            use_mask_for_norm=self.configuration_manager.use_mask_for_norm,
            is_cascaded=self.is_cascaded,
            foreground_labels=labels.foreground_labels,
            regions=regions,
            ignore_label=labels.ignore_label,
        )
        previous = labels.foreground_labels if self.is_cascaded else None
        targets = Targets(scales, previous, regions, labels.ignore_label)
        plain = targets.pipeline([T.RemapLabels({-1: 0})])
        # Ranks and resumed runs must differ, even if a script gives NumPy the same seed in all.
        entropy = [np.random.randint(2**31), self.local_rank, self.current_epoch]
        seeds, limit = np.random.SeedSequence(entropy).spawn(2), _resident.most_bytes()

        def upload_when_warm(steps: int) -> None:
            if steps == _WARM_STEPS and limit and _resident.free_bytes(self.device):
                self._uploader = _resident.Uploader(
                    self._loaders, self.device, limit, self.print_to_log_file
                )

        shared = {"is_2d": self._is_2d, "device": self.device, "threads": max(_processes(), 1)}
        return [
            Batches(
                training,
                self._crop(size),
                self._preset,
                lambda: self.pipeline,
                seed=seeds[0],
                on_batch=upload_when_warm,
                **shared,
            ),
            Batches(validation, self._crop(patch), plain, lambda: plain, seed=seeds[1], **shared),
        ]

    def _crop(self, size: Sequence[int]) -> NnunetCrop:
        labels = self.label_manager
        return NnunetCrop(
            in_3d(size),
            in_3d(self.configuration_manager.patch_size),
            self.batch_size,
            self.oversample_foreground_percent,
            self.probabilistic_oversampling,
            [-1, *labels.all_labels] if labels.has_ignore_label else None,
            fill={"label": -1},
        )

    def _close_loaders(self) -> None:
        if self._uploader:
            self._uploader.stop()
        for loader in self._loaders:
            loader.close()
        self._uploader = None

    def on_train_end(self) -> None:
        """Frees the GPU for the final validation."""
        self._close_loaders()
        super().on_train_end()

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Trains on a batch, and first augments it if nnU-Net's workers have cut it."""
        size = tuple(self.configuration_manager.patch_size)
        is_ready = self.use_patch_loader or AUGMENTED in batch or batch["data"].shape[2:] == size
        if not (self._loaders and is_ready):
            cut = (batch[key].to(self.device, non_blocking=True) for key in ("data", "target"))
            batch = batch | to_nnunet(self.pipeline(from_nnunet(*cut)), self._is_2d)
        outputs: dict[str, Any] = super().train_step(batch)
        return outputs


class nnUNetTrainerDA5_rpp3d(nnUNetTrainer_rpp3d, _DA5):  # type: ignore[misc, valid-type]
    """nnU-Net's trainer with strong augmentation, which is here `rpp3d.presets.nnunet_da5`.

    Choose it with `nnUNetv2_train ... -tr nnUNetTrainerDA5_rpp3d`. It takes the place of
    `nnUNetTrainerDA5`, and is in all else like `nnUNetTrainer_rpp3d`.

    >>> from rpp3d.integrations.nnunet import nnUNetTrainerDA5_rpp3d
    >>> class Short(nnUNetTrainerDA5_rpp3d):
    ...     def initialize(self):
    ...         self.num_epochs = 250
    ...         super().initialize()
    >>> [base.__name__ for base in Short.__mro__[2:4]]
    ['nnUNetTrainer_rpp3d', 'nnUNetTrainerDA5']
    """

    _recipe = Recipe(presets.nnunet_da5, p_mask=1)
    _replaces = _Trainer, _DA5
