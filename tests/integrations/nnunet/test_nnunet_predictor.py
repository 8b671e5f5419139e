"""The predictor against nnU-Net's own: its export of given logits, and its files for a folder."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import rpp3d

from support import needs
from support.nnunet import module as nnunet

PLAIN = {"labels": {"background": 0, **{f"organ {n}": n for n in range(1, 5)}}}
MANY = {"labels": {"background": 0, **{f"organ {n}": n for n in range(1, 260)}}}
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [1, 3], "enhancing": 3, "ignore": 4},
    "regions_class_order": [2, 1, 3],
}
DEFAULT = ("resample_data_or_seg_to_shape", {"order": 1, "order_z": 0, "force_separate_z": None})
TORCH = ("resample_torch_fornnunet", {"force_separate_z": None, "num_threads": 1})


def plans_for(spacing, order=(0, 1, 2), resampler=DEFAULT, previous=None, io="SimpleITKIO"):
    """Plans with the one configuration "net", a U-Net of two small stages."""
    n = len(spacing)
    network = {
        "n_stages": 2,
        "features_per_stage": [4, 4],
        "conv_op": f"torch.nn.Conv{n}d",
        "kernel_sizes": [[3] * n] * 2,
        "strides": [[1] * n, [2] * n],
        "n_conv_per_stage": [1, 1],
        "n_conv_per_stage_decoder": [1],
        "conv_bias": True,
    }
    configuration = {
        "spacing": list(spacing),
        "patch_size": [16] * n,
        "preprocessor_name": "DefaultPreprocessor",
        "normalization_schemes": ["ZScoreNormalization"],
        "use_mask_for_norm": [False],
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": network,
            "_kw_requires_import": ["conv_op"],
        },
    } | ({"previous_stage": previous} if previous else {})
    for kind, (name, options) in (
        ("data", DEFAULT),
        ("seg", DEFAULT),
        ("probabilities", resampler),
    ):
        configuration[f"resampling_fn_{kind}"] = name
        configuration[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", **options}
    return {
        "dataset_name": "Dataset001_Test",
        "plans_name": "nnUNetPlans",
        "transpose_forward": list(order),
        "transpose_backward": np.argsort(order).tolist(),
        "image_reader_writer": io,
        "foreground_intensity_properties_per_channel": {"0": {}},
        "configurations": {"net": configuration},
    }


def ours(device, plans, dataset):
    """A predictor whose logits are the data that it is given."""
    manager = nnunet("utilities.plans_handling.plans_handler").PlansManager(plans)
    kind = needs.module("rpp3d.integrations.nnunet._predictor").nnUNetPredictor_rpp3d
    predictor = kind(device=device, allow_tqdm=False)
    configuration = manager.get_configuration("net")
    predictor.manual_initialization(None, manager, configuration, [], dataset, "", None)
    predictor.predict_logits_from_preprocessed_data = lambda data: data
    return predictor


def case_for(predictor, old, new, spacing, smooth=0.0, offset=0.0):
    """Logits of the size `old`, for a scan that was cropped to `new`. `spacing` is transposed."""
    heads = predictor.label_manager.num_segmentation_heads
    logits = np.random.default_rng(old).normal(0, 4, (heads, *old))
    logits = ndimage.gaussian_filter(logits, (0, *[smooth] * 3)) + offset
    properties = {
        "spacing": [spacing[axis] for axis in predictor.plans_manager.transpose_backward],
        "shape_after_cropping_and_before_resampling": new,
        "shape_before_cropping": (new[0] + 1, new[1], new[2] + 3),
        "bbox_used_for_cropping": [[1, new[0] + 1], [0, new[1]], [2, new[2] + 2]],
    }
    data = needs.module("torch").from_numpy(logits.astype("f2"))
    return {"data": data, "data_properties": properties, "ofile": None}


def exports(predictor, case, probabilities=False):
    convert = nnunet(
        "inference.export_prediction"
    ).convert_predicted_logits_to_segmentation_with_correct_shape
    managers = (predictor.plans_manager, predictor.configuration_manager, predictor.label_manager)
    expected = convert(case["data"].numpy(), *managers, case["data_properties"], probabilities, 1)
    return predictor.predict_from_data_iterator([case], probabilities)[0], expected


def assert_labels_agree(got, expected, share=0.9999):
    assert (type(got), got.shape, got.dtype) == (np.ndarray, expected.shape, expected.dtype)
    assert (got == expected).mean() >= share


def with_options(**options):
    return DEFAULT[0], DEFAULT[1] | options


# The plans; the logits' size; and the scan's size and spacing, both after transposing.
CASES = {
    "isotropic": (plans_for((2, 2, 2)), (11, 14, 13), (23, 37, 41), (1, 0.8, 0.6)),
    "smaller": (plans_for((1, 1, 1)), (23, 37, 41), (15, 30, 17), (1.5, 1.2, 2.4)),
    "same": (plans_for((1, 1, 1)), (9, 20, 21), (9, 20, 21), (1, 1, 1)),
    "thick scan": (plans_for((2, 2, 2)), (20, 14, 13), (8, 37, 41), (5, 0.8, 0.6)),
    "thick model": (plans_for((5, 1, 1)), (14, 14, 13), (49, 20, 19), (1.4, 0.7, 0.7)),
    "thick along H": (plans_for((1, 4, 1), (2, 0, 1)), (14, 6, 13), (25, 9, 27), (0.5, 3, 0.5)),
    "thick along W": (plans_for((1, 1, 4), (1, 2, 0)), (14, 13, 22), (25, 27, 33), (0.5, 0.5, 3)),
    "two thick axes": (plans_for((0.3, 2, 2)), (20, 9, 9), (25, 15, 15), (0.24, 1.25, 1.25)),
    "2d": (plans_for((2, 2), (1, 0, 2)), (7, 14, 13), (7, 37, 41), (1, 0.8, 0.6)),
    "one slice": (plans_for((2, 2)), (1, 34, 33), (1, 97, 91), (999, 0.7, 0.7)),
    "linear across": (
        plans_for((5, 1, 1), resampler=with_options(order_z=1)),
        *((6, 14, 13), (15, 30, 29), (2, 0.5, 0.5)),
    ),
    "nearest": (
        plans_for((2, 2, 2), resampler=with_options(order=0)),
        *((14, 10, 22), (21, 35, 33), (1, 1, 1)),
    ),
    "torch": (plans_for((2, 2, 2), resampler=TORCH), (11, 14, 13), (23, 37, 41), (1, 0.8, 0.6)),
    "torch, thick": (plans_for((5, 1, 1), resampler=TORCH), (14, 9, 9), (49, 20, 19), (1, 1, 1)),
}


@pytest.mark.parametrize("dataset", [PLAIN, REGIONS], ids=["classes", "regions"])
@pytest.mark.parametrize("name", CASES)
def test_labels_and_probabilities_are_nnunets(device, monkeypatch, name, dataset):
    plans, *geometry = CASES[name]
    predictor = ours(device, plans, dataset)
    monkeypatch.setattr("rpp3d.integrations.nnunet._export._SLAB_ELEMENTS", 20_000)
    case = case_for(predictor, *geometry)
    got, expected = exports(predictor, case)
    assert len(np.unique(expected)) > 3
    assert_labels_agree(got, expected, 0.9995)
    (labels, got), (_, expected) = exports(predictor, case, True)
    assert (got.shape, got.dtype, labels.shape) == (expected.shape, expected.dtype, got.shape[1:])
    np.testing.assert_allclose(got, expected, rtol=0, atol=3e-3)  # a step of float16


@pytest.mark.parametrize(("dataset", "offset"), [(MANY, 0), (PLAIN, 20)], ids=["many", "close"])
def test_logits_that_float16_makes_equal_tie_as_in_nnunet(device, dataset, offset):
    """Compared in float32, the close logits would differ from nnU-Net's labels on 1% of voxels."""
    plans, *geometry = CASES["isotropic"]
    predictor = ours(device, plans, dataset)
    case = case_for(predictor, *geometry, smooth=1.5, offset=offset)
    assert_labels_agree(*exports(predictor, case), 0.9995)


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 60), st.sampled_from([DEFAULT, TORCH]))
def test_any_number_of_thick_slices(old, new, resampler):
    plans = plans_for((5, 1, 1), resampler=resampler)
    predictor = ours(needs.module("torch").device("cpu"), plans, PLAIN)
    case = case_for(predictor, (old, 5, 6), (new, 10, 12), (2, 0.5, 0.5))
    assert_labels_agree(*exports(predictor, case), 0.999)


def test_a_spline_is_refused_before_anything_is_predicted(device):
    predictor = ours(device, plans_for((1, 1, 1), resampler=with_options(order=3)), PLAIN)
    with pytest.raises(rpp3d.Error, match=r"order=3.*nnU-Net's own predictor"):
        predictor.predict_from_data_iterator([None])


def test_a_failed_write_leaves_no_file(device, tmp_path):
    """The properties lack what SimpleITK needs, so it fails after the probabilities are saved."""
    plans, *geometry = CASES["same"]
    predictor = ours(device, plans, PLAIN | {"file_ending": ".nii.gz"})
    case = case_for(predictor, *geometry) | {"ofile": str(tmp_path / "a")}
    with pytest.raises(rpp3d.Error, match=r"cannot write .*a\.nii\.gz"):
        predictor.predict_from_data_iterator([case], True)
    assert not list(tmp_path.iterdir())


def save_model(folder, plans, dataset):
    """A trained model's folder, with two folds of random weights."""
    torch, dataset = needs.module("torch"), dataset | {"channel_names": {"0": "MR"}}
    predictor = ours(torch.device("cpu"), plans, dataset)
    managers, labels = (
        (predictor.plans_manager, predictor.configuration_manager),
        predictor.label_manager,
    )
    inputs = 1 + len(labels.foreground_labels) * bool(managers[1].previous_stage_name)
    trainer = nnunet("training.nnUNetTrainer.nnUNetTrainer").nnUNetTrainer
    for fold in range(2):
        torch.manual_seed(fold)
        network = trainer.build_network_architecture(
            *managers, inputs, labels.num_segmentation_heads
        )
        (folder / f"fold_{fold}").mkdir(parents=True)
        checkpoint = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "net"}}
        checkpoint |= {"network_weights": network.state_dict()}
        checkpoint |= {"inference_allowed_mirroring_axes": (1,)}
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    for name, record in (("plans", plans), ("dataset", dataset)):
        (folder / f"{name}.json").write_text(json.dumps(record))


def save_scans(folder, ending):
    """Two scans with a blank margin and thick slices, and labels from an earlier stage."""
    for name in ("images", "coarse"):
        (folder / name).mkdir()
    affine = [[0, 0, -0.7, 5], [0, 0.8, 0, -9], [4, 0, 0, 2], [0, 0, 0, 1]]
    for name, shape in (("a", (7, 30, 33)), ("b", (9, 25, 28))):
        image = ndimage.gaussian_filter(np.random.default_rng(shape).normal(size=shape), 1)
        image = np.pad(image, ((1, 0), (2, 3), (0, 4))).astype("f4")
        rpp3d.io.write(folder / "images" / f"{name}_0000{ending}", rpp3d.Volume(image, affine))
        coarse = np.digitize(image, [0.01, 0.1]).astype("u1")
        rpp3d.io.write(folder / "coarse" / f"{name}{ending}", rpp3d.Volume(coarse, affine))


def loaded(kind, device, folder):
    predictor = kind(device=device, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(folder), (0, 1))
    return predictor


@pytest.mark.parametrize(
    ("plans", "dataset", "ending"),
    [
        (plans_for((1.2, 3, 1.2), (1, 0, 2), io="NibabelIOWithReorient"), REGIONS, ".nii.gz"),
        (plans_for((2, 1.3, 1.3), previous="lowres"), PLAIN, ".nrrd"),
        (plans_for((1.3, 1.3)), PLAIN, ".nii.gz"),
    ],
    ids=["regions", "cascade", "2d"],
)
def test_the_command_writes_nnunets_files(device, tmp_path, monkeypatch, plans, dataset, ending):
    model = tmp_path / "Dataset001_Test" / "nnUNetTrainer__nnUNetPlans__net"
    save_model(model, plans, dataset | {"file_ending": ending})
    save_scans(tmp_path, ending)
    monkeypatch.chdir(tmp_path)
    coarse = "coarse" if "previous_stage" in plans["configurations"]["net"] else None
    command, torch = nnunet("inference.predict_from_raw_data"), needs.module("torch")
    (tmp_path / "theirs").mkdir()
    theirs = loaded(command.nnUNetPredictor, device, model)
    theirs.predict_from_files_sequential("images", "theirs", True, True, coarse)

    line = f"- -i images -o ours -f 0 1 -npp 0 -nps 0 -device {device} --save_probabilities"
    line += (
        f" -m {model} -prev_stage_predictions coarse" if coarse else " -d Dataset001_Test -c net"
    )
    monkeypatch.setattr("sys.argv", line.split())
    monkeypatch.setattr(command, "get_output_folder", lambda *names: str(model))
    for name in ("set_num_threads", "set_num_interop_threads"):  # which would outlast the test
        monkeypatch.setattr(torch, name, lambda count: None)
    for name in ("export_prediction_from_logits", "multiprocessing"):  # so nnU-Net cannot export
        monkeypatch.delattr(command, name)
    needs.module("rpp3d.integrations.nnunet.predict").main()

    files = [sorted(path.name for path in (tmp_path / own).iterdir()) for own in ("ours", "theirs")]
    assert files[0] == files[1]
    for name in "ab":
        stems = [tmp_path / own / name for own in ("ours", "theirs")]
        got, expected = (rpp3d.io.read(f"{stem}{ending}") for stem in stems)
        assert len(np.unique(expected.data)) > 2
        assert_labels_agree(got.data, expected.data, 0.999)
        np.testing.assert_array_equal(got.affine, expected.affine)
        np.testing.assert_allclose(
            *(np.load(f"{s}.npz")["probabilities"] for s in stems), atol=5e-3
        )
        assert len({tuple(pickle.loads(s.with_suffix(".pkl").read_bytes())) for s in stems}) == 1


def test_arrays_and_preprocessing_in_another_process(device, tmp_path):
    save_model(tmp_path, plans_for((2, 1.3, 1.3)), PLAIN | {"file_ending": ".nii.gz"})
    save_scans(tmp_path, ".nii.gz")
    kinds = (
        needs.module("rpp3d.integrations.nnunet").nnUNetPredictor_rpp3d,
        nnunet("inference.predict_from_raw_data").nnUNetPredictor,
    )
    predictor, theirs = (loaded(kind, device, tmp_path) for kind in kinds)
    files = [str(tmp_path / "images" / "a_0000.nii.gz")]
    image, properties = theirs.plans_manager.image_reader_writer_class().read_images(files)
    expected = theirs.predict_single_npy_array(image, properties)
    assert_labels_agree(predictor.predict_single_npy_array(image, properties), expected, 0.999)
    assert_labels_agree(*predictor.predict_from_files_sequential([files], None), expected, 0.999)
    predictor.predict_from_files([files], str(tmp_path / "out"), num_processes_preprocessing=1)
    assert_labels_agree(rpp3d.io.read(tmp_path / "out" / "a.nii.gz").data[0], expected, 0.999)
