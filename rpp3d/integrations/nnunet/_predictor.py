"""nnU-Net's predictor, with an export that never stores resampled logits."""

import os
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rpp3d.atomic import PARTIAL, own_folder
from rpp3d.errors import warn
from rpp3d.integrations.nnunet._export import Array, Export
from rpp3d.integrations.nnunet._modules import nnunet
from rpp3d.io.formats import naming
from rpp3d.optional import need

if TYPE_CHECKING:
    import torch
else:
    torch = need("torch")

_Predictor = nnunet("inference.predict_from_raw_data").nnUNetPredictor
_Preprocessing = nnunet("inference.data_iterators").PreprocessAdapterFromNpy
_one_hot = nnunet("utilities.label_handling.label_handling").convert_labelmap_to_one_hot
_PROCESSES = nnunet("configuration").default_num_processes

Case = Mapping[str, Any]  # as nnU-Net's iterators give it: data, data_properties and ofile
Exported = Array | tuple[Array, Array]  # labels, or labels and probabilities


class nnUNetPredictor_rpp3d(_Predictor):  # type: ignore[misc, valid-type]
    """Takes the place of nnU-Net's `nnUNetPredictor`, with the same arguments and methods.

    Preprocessing and the sliding window are nnU-Net's. One pass then resamples the logits to the
    scan's grid and takes the highest, so the resampled logits are never stored. That runs on the
    predictor's device if `perform_everything_on_device` is set, and otherwise on the CPU.
    `num_processes_segmentation_export` counts threads here, which only write files.

    The command `nnUNetv2_predict_rpp3d` is `nnUNetv2_predict` with this predictor.

    >>> from rpp3d.integrations.nnunet import nnUNetPredictor_rpp3d
    >>> predictor = nnUNetPredictor_rpp3d(tile_step_size=0.75, use_mirroring=False)
    >>> def segment(model_folder, images, results):
    ...     predictor.initialize_from_trained_model_folder(model_folder, use_folds=(0,))
    ...     predictor.predict_from_files(images, results)
    >>> predictor.tile_step_size, predictor.device.type
    (0.75, 'cuda')
    """

    def predict_from_data_iterator(
        self,
        data_iterator: Iterable[Case],
        save_probabilities: bool = False,
        num_processes_segmentation_export: int = _PROCESSES,
    ) -> list[Exported | None]:
        """Predicts each case, and writes it if it has an `ofile`. The others are returned."""
        export = Export(self.plans_manager, self.configuration_manager, self.label_manager)
        results: list[Exported | None] = []
        writes: deque[Future[None]] = deque()
        try:
            with ThreadPoolExecutor(max(num_processes_segmentation_export, 1)) as writers:
                for case in data_iterator:
                    name, properties = case["ofile"], case["data_properties"]
                    if name is not None:
                        print(f"Predicting {os.path.basename(name)}")
                    found = self._predict_case(export, case, save_probabilities)
                    results.append(found if name is None else None)
                    if name is not None:
                        writes.append(writers.submit(self._write, found, properties, Path(name)))
                    del found
                    while writes and (
                        writes[0].done() or len(writes) > num_processes_segmentation_export
                    ):
                        writes.popleft().result()
                for write in writes:
                    write.result()
        finally:
            getattr(data_iterator, "_finish", lambda: None)()  # ends batchgenerators' workers
            nnunet("inference.sliding_window_prediction").compute_gaussian.cache_clear()
            nnunet("utilities.helpers").empty_cache(self.device)
        return results

    def predict_single_npy_array(
        self,
        input_image: Array,
        image_properties: dict[str, Any],
        segmentation_previous_stage: Array | None = None,
        output_file_truncated: str | None = None,
        save_or_return_probabilities: bool = False,
    ) -> Exported | None:
        """Predicts one image as nnU-Net's reader gives it, and writes or returns the result."""
        export = Export(self.plans_manager, self.configuration_manager, self.label_manager)
        given = (input_image, segmentation_previous_stage, image_properties, output_file_truncated)
        plans = (self.plans_manager, self.dataset_json, self.configuration_manager)
        lists = ([value] for value in given)
        case = next(_Preprocessing(*lists, *plans, verbose=self.verbose))
        found = self._predict_case(export, case, save_or_return_probabilities)
        if output_file_truncated is None:
            return found
        self._write(found, case["data_properties"], Path(output_file_truncated))
        return None

    def predict_from_files_sequential(
        self,
        list_of_lists_or_source_folder: str | list[list[str]],
        output_folder_or_list_of_truncated_output_files: str | list[str] | None,
        save_probabilities: bool = False,
        overwrite: bool = True,
        folder_with_segs_from_prev_stage: str | None = None,
    ) -> list[Exported] | None:
        """Predicts as `predict_from_files` does, one case at a time and in this process."""
        outputs = output_folder_or_list_of_truncated_output_files
        results = self.predict_from_files(
            list_of_lists_or_source_folder,
            [os.path.abspath(name) for name in outputs] if isinstance(outputs, list) else outputs,
            save_probabilities,
            overwrite,
            num_processes_preprocessing=0,
            num_processes_segmentation_export=0,
            folder_with_segs_from_prev_stage=folder_with_segs_from_prev_stage,
        )
        return results and [found for found in results if found is not None]

    def _internal_get_data_iterator_from_lists_of_filenames(
        self,
        input_list_of_lists: list[list[str]],
        seg_from_prev_stage_files: list[str | None] | None,
        output_filenames_truncated: list[str] | None,
        num_processes: int,
    ) -> Iterator[Case]:
        """Gives the preprocessed cases, and makes them here if there is to be no other process."""
        lists = (input_list_of_lists, seg_from_prev_stage_files, output_filenames_truncated)
        if num_processes:
            yield from super()._internal_get_data_iterator_from_lists_of_filenames(
                *lists, num_processes
            )
            return
        configuration, nothing = self.configuration_manager, [None] * len(input_list_of_lists)
        preprocessor = configuration.preprocessor_class(verbose=self.verbose_preprocessing)
        for images, previous, name in zip(*(own or nothing for own in lists), strict=True):
            data, coarse, properties = preprocessor.run_case(
                images, previous, self.plans_manager, configuration, self.dataset_json
            )
            if previous is not None:
                labels = self.label_manager.foreground_labels
                data = np.concatenate([data, _one_hot(coarse[0], labels, data.dtype)])
            yield {"data": torch.from_numpy(data), "data_properties": properties, "ofile": name}

    def _predict_case(self, export: Export, case: Case, with_probabilities: bool) -> Exported:
        data, properties = case["data"], case["data_properties"]
        if isinstance(data, str):  # nnU-Net hands a large case over in a file, which is then ours
            data = torch.from_numpy(np.load(case["data"]))
            os.remove(case["data"])

        def exported(logits: torch.Tensor) -> Exported:
            labels = export.labels(logits, properties)
            return (
                (labels, export.probabilities(logits, properties)) if with_probabilities else labels
            )

        logits = self.predict_logits_from_preprocessed_data(data).detach()
        if self.perform_everything_on_device:
            try:
                return exported(logits.to(self.device))
            except torch.cuda.OutOfMemoryError:
                warn(
                    f"the logits of this case do not fit on {self.device}, so the CPU exports them"
                )
        return exported(logits.cpu())

    def _write(self, found: Exported, properties: Mapping[str, Any], stem: Path) -> None:
        """Writes a case's files in a hidden folder, and moves them out when all are whole.

        The labels move last, since a prediction that is continued skips the cases that have them.
        """
        labels, probabilities = found if isinstance(found, tuple) else (found, None)
        name = stem.name + self.dataset_json["file_ending"]
        with naming("write", stem.parent / name), own_folder(PARTIAL, stem.parent) as folder:
            if probabilities is not None:
                np.savez_compressed(folder / f"{stem.name}.npz", probabilities=probabilities)
                (folder / f"{stem.name}.pkl").write_bytes(pickle.dumps(properties))
            writer = self.plans_manager.image_reader_writer_class()
            writer.write_seg(labels, str(folder / name), properties)
            for file in sorted(folder.iterdir(), key=lambda file: file.name == name):
                file.replace(stem.parent / file.name)
