"""`rpp3d augment` writes augmented copies of files, and resumes a job that was cut short."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.volume import Volume
from rpp3d.cli import recipe
from rpp3d.cli.cases import Case, find_cases, has_main_suffix, real
from rpp3d.cli.progress import Progress
from rpp3d.cli.results import Files, Results, is_result_format
from rpp3d.errors import ArgumentError, Error
from rpp3d.integrations.ray import flat_map
from rpp3d.io import write
from rpp3d.io.formats import writing
from rpp3d.pipeline.pipeline import Pipeline

_COPIES_A_RAY_TASK = 8  # few enough to spread one file over workers, and enough to pay for its read


class Task(NamedTuple):
    """Some copies of one case, which are made from one read of its files."""

    case: Case
    copies: Sequence[int]


class Outcome(NamedTuple):
    """Reports that some copies of a case were written, or why they were not."""

    name: str
    copies: int
    problem: str | None = None


class Job(NamedTuple):
    """All that a worker needs in order to run a task. It pickles, for Ray."""

    pipeline: Pipeline
    results: Results
    backend: str

    def run(self, task: Task) -> Iterator[Outcome]:
        case, left = task.case, len(task.copies)
        try:
            sample, channels = recipe.read_case(case)
            sample = recipe.to_device(sample, self.backend)
            for copy in task.copies:
                made, draw = recipe.make_copy(self.pipeline, sample, case.name, copy, self.backend)
                _store(self.results.files(case, copy), made, channels, draw.to_json())
                left -= 1
                yield Outcome(case.name, 1)
        except Exception as error:  # such as a framework's, for a volume too large for the GPU
            is_plain = isinstance(error, Error | OSError | MemoryError) and str(error)
            yield Outcome(case.name, left, str(error) if is_plain else repr(error))


def _lost(task: Task) -> list[Outcome]:
    return [Outcome(task.case.name, len(task.copies), "its Ray workers died; is memory short?")]


def _store(files: Files, sample: recipe.Sample, channels: list[int], draw: str) -> None:
    for path in files.paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    files.draw.unlink(missing_ok=True)
    image = sample["image"]
    parts = np.split(image.data, np.cumsum(channels)[:-1])
    for path, data in zip(files.images, parts, strict=True):
        write(path, Volume(data, image.affine))
    if files.label is not None:
        write(files.label, sample["label"])
    with writing(files.draw) as partial:
        partial.write_text(draw + "\n")


def augment(
    source: Path,
    target: Path,
    labels: Path | None,
    preset: str,
    patch_size: Sequence[int] | None,
    pipeline: Path | None,
    seed: int | None,
    backend: str | None,
    copies: int,
    suffix: str | None,
    ray: bool,
) -> int:
    pipe = recipe.choose_pipeline(preset, patch_size, pipeline, seed)
    results = Results(real(target), _read_suffix(suffix))
    if not target.is_dir() and (target.exists() or has_main_suffix(target)):
        raise ArgumentError(f"OUT is {target}; expected a folder, which need not exist")
    if results.root in (real(source), labels and real(labels)):
        raise ArgumentError(f"{target} is an input; choose another OUT, which may lie inside it")
    cases = find_cases(source, labels, [target])
    results.check_inputs_are_safe(cases)
    job = Job(pipe, results, recipe.choose_backend(backend))
    if not ray:
        recipe.transfer_to(job.backend)
    record = pipe.to_dict()
    settings = {
        # Relative, so that inputs and results may move together.
        "input": os.path.relpath(real(source), results.root),
        "labels": labels and os.path.relpath(real(labels), results.root),
        "format": results.suffix,
        "seed": record.pop("seed"),
        "pipeline": record,
    }
    with results.claimed(settings):
        tasks = _unfinished(results, cases, copies, _COPIES_A_RAY_TASK if ray else copies)
        total = copies * len(cases)
        progress = Progress(total, total - sum(len(task.copies) for task in tasks))
        outcomes = (
            flat_map(job.run, _lost, tasks, needs_gpu=job.backend != "cpu")
            if ray
            else (outcome for task in tasks for outcome in job.run(task))
        )
        problems = {}
        with contextlib.closing(progress), contextlib.closing(outcomes):
            for outcome in outcomes:
                progress.advance(outcome.copies, outcome.problem is not None)
                if outcome.problem is not None:
                    problems[outcome.name] = outcome.problem
    print(
        f"{target}: {progress.written} written on {job.backend}, {progress.kept} kept, "
        f"{progress.failed} failed",
        flush=True,
    )
    if problems:
        print(f"rpp3d: error: {len(problems)} of {len(cases)} inputs failed:", file=sys.stderr)
    for name, problem in sorted(problems.items()):
        print(f"  {name}: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _read_suffix(given: str | None) -> str | None:
    if given is None:
        return None
    suffix = "." + given.lower().lstrip(".")
    if "/" in suffix or not is_result_format(Path("volume" + suffix)):
        raise ArgumentError(f"--format is {given!r}; expected such as nii.gz, nrrd, tif, mrc, npy")
    return suffix


def _unfinished(results: Results, cases: list[Case], copies: int, most: int) -> list[Task]:
    tasks = []
    for case in cases:
        left = [copy for copy in range(copies) if not results.is_finished(case, copy)]
        tasks += [Task(case, left[n : n + most]) for n in range(0, len(left), most)]
    return tasks
