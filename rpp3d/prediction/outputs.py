"""Takes the finished parts of a prediction to where they belong: an array, an object or a Zarr."""

import abc
import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.allocator import kind_of
from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import check_out, result
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.volume import Volume
from rpp3d.atomic import replacing
from rpp3d.backends.launch import is_gpu
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.blocks import box_of
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import span
from rpp3d.io import zarr
from rpp3d.io.formats import local_path, naming
from rpp3d.io.source import Source, open_source
from rpp3d.io.stored import Array
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.copy.download import host_sample
from rpp3d.kernels.copy.gather import copy_if_overlapping, gather
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.kernels.pointwise.accumulate import accumulate
from rpp3d.kernels.warp.argmax import argmax_warp, class_dtype
from rpp3d.kernels.warp.warp import shifted_by
from rpp3d.memory import check_memory
from rpp3d.ops.patches import one_sample
from rpp3d.prediction.inputs import ArrayInput, Input, is_array
from rpp3d.prediction.sweep import Index, Sweep, replaced


class Wanted(NamedTuple):
    """What the result is made of, which is known once the model has answered."""

    answer: Spec  # of the first batch
    shape: Index
    argmax: bool

    @property
    def channels(self) -> int:
        return 1 if self.argmax else int(self.answer.shape[0, 0])

    def dtype(self, of_out: DType | None = None) -> DType:
        """Gives the dtype of the result. That of `out` is refused if it cannot hold the values."""
        given = self.answer.dtype
        if self.argmax:
            return class_dtype(int(self.answer.shape[0, 0]), of_out)
        if of_out and given.is_float and not of_out.is_float:
            raise ArgumentTypeError(
                f"out has dtype {of_out}, which cannot hold the {given} that fn gives; pass "
                "argmax=True for classes, or an out of floats"
            )
        return of_out or arithmetic_type(given)

    def check_channels(self, shape: Index) -> None:
        if (*shape[:-3], 1)[0] != self.channels:
            raise ArgumentError(f"out has shape {shape}; expected {(self.channels, *self.shape)}")

    def check_alike(self, answer: Spec) -> None:
        first = self.answer
        if answer.allocator is not first.allocator or answer.shape[0, 0] != first.shape[0, 0]:
            now, before = (
                f"{kind_of(s.allocator)} with {s.shape[0, 0]} channels" for s in (answer, first)
            )
            raise ArgumentError(f"fn gave {now}, and at first {before}; they must agree")

    def finish(self, blend: Batch, dst: Batch) -> None:
        """Writes the classes or the values of a blend, on its device."""
        if self.argmax:
            argmax_warp(dst.spec, blend.spec, "nearest").run(blend, dst, shifted_by(0, 1))
        elif dst.spec.dtype == blend.spec.dtype:
            gather(blend, dst)
        else:
            accumulate(blend, dst)

    def on_host(self, blend: Batch, dtype: DType) -> tuple[Array, Batch]:
        """Gives the finished values of a blend, and a batch that must live while they are used."""
        if self.argmax or dtype != blend.spec.dtype:
            shape = np.array([replaced(blend.spec.shape[0], 0, self.channels)])
            self.finish(blend, blend := result(blend, None, shape, dtype))
        return host_sample(blend, 0), blend


class Output(abc.ABC):
    """Where a prediction goes. `begin` comes first, and `write` takes each voxel once."""

    is_streamed = False
    chunks: Index = (1, 1, 1)

    @abc.abstractmethod
    def begin(self, wanted: Wanted) -> None:
        """Makes room for the result, or checks that it fits."""

    @abc.abstractmethod
    def write(self, sweep: Sweep, blend: Batch, start: Index) -> None:
        """Takes the next planes of a tile, which begin at `start` in the volume."""

    @abc.abstractmethod
    def value(self) -> Any:
        """Gives what `predict` returns."""


class ArrayOutput(Output):
    """A new array on the device of the model's answers, or the caller's, there or on the host."""

    def __init__(self, out: Any, source: Input) -> None:
        self._out, self._affine = out, source.affine
        if out is None:
            return
        array = out.data if isinstance(out, Volume) else out
        self._dst, self.is_streamed = as_batch(array, "NCDHW", "out"), isinstance(array, np.memmap)
        _check_size(tuple(array.shape), source.shape)
        check_out(self._dst.spec, self._dst.spec, False)
        self._dst.spec.allocator.claim(array, "out")
        if isinstance(source, ArrayInput):
            source.data = copy_if_overlapping(as_batch(source.data, "NCDHW"), self._dst).value

    def begin(self, wanted: Wanted) -> None:
        self._wanted, answer = wanted, wanted.answer
        if self._out is None:
            shape = np.array([(wanted.channels, *wanted.shape)])
            if not is_gpu(answer.allocator):
                size = int(shape.prod(dtype=float)) * wanted.dtype().size
                check_memory(size, "the result, unless out is the path of a Zarr,")
            self._dst = result(
                Batch(one_sample(answer), 0, None, None), None, shape, wanted.dtype()
            )
        spec = self._dst.spec
        wanted.check_channels(spec.user_shape())
        wanted.dtype(spec.dtype)
        if is_gpu(spec.allocator) and spec.allocator is not answer.allocator:
            raise ArgumentError(
                f"out is {kind_of(spec.allocator)}, and fn gives {kind_of(answer.allocator)}; out "
                "must be the same, or lie on the host"
            )

    def write(self, sweep: Sweep, blend: Batch, start: Index) -> None:
        shape = replaced(blend.spec.shape[0], 0, self._wanted.channels)
        dst = self._dst.narrow(np.array([(0, *start)]), np.array([shape]))
        if is_gpu(blend.spec.allocator) and not is_gpu(dst.spec.allocator):
            values, _owner = self._wanted.on_host(blend, self._wanted.dtype())
            self._wanted._replace(argmax=False).finish(as_batch(values, "NCDHW"), dst)
        else:
            run_aligned(blend, dst, self._wanted.finish)

    def value(self) -> Any:
        if self._out is not None:
            return self._out
        if self._affine is None:
            return self._dst.value
        return Volume(self._dst.value, self._affine, is_label=self._wanted.argmax)


class ObjectOutput(Output):
    """An object that is assigned NumPy arrays. Planes wait until they fill their chunks."""

    is_streamed = True

    def __init__(self, out: Any) -> None:
        self._out = out
        self._waiting: list[Array] = []

    def begin(self, wanted: Wanted) -> None:
        wanted.check_channels(tuple(self._out.shape))
        self._wanted, self._dtype = wanted, wanted.dtype(_dtype_of(self._out))
        chunks = getattr(self._out, "shards", None) or getattr(self._out, "chunks", None)
        if isinstance(chunks, tuple) and [*map(type, chunks[-3:])] == [int] * 3:
            self.chunks = chunks[-3:]

    def write(self, sweep: Sweep, blend: Batch, start: Index) -> None:
        axis, chunk = sweep.axis, self.chunks[sweep.axis]
        values, _owner = self._wanted.on_host(blend, self._dtype)
        end = start[axis] + values.shape[1 + axis]
        is_cut = end < sweep.shape[axis] and chunk <= max(sweep.size[axis], zarr.WRITTEN_CHUNK)
        whole = end - end % chunk * is_cut - start[axis]
        now, later = np.split(values, [max(whole, 0)], 1 + axis)
        if now.size:
            block = np.concatenate([*self._waiting, now], 1 + axis)
            self._waiting.clear()
            first = start[axis] + whole - block.shape[1 + axis]
            self._store(replaced(start, axis, first), block)
        if later.size:
            self._waiting.append(later.copy())

    def _store(self, start: Index, block: Array) -> None:
        box = box_of(start, np.add(start, block.shape[1:]))
        if len(self._out.shape) == 3:
            self._out[box] = block[0]
        else:
            self._out[slice(0, len(block)), *box] = block

    def value(self) -> Any:
        return self._out


class ZarrOutput(ObjectOutput):
    """A new OME-Zarr image, which takes its path's place if `stack` is left without error."""

    def __init__(self, out: Any, source: Input, stack: contextlib.ExitStack) -> None:
        super().__init__(None)
        self._path = local_path(out)
        self._affine = Volume(np.empty((1, 1, 1)), source.affine).affine
        with naming("write", self._path):
            if not self._path.name.lower().endswith(zarr.SUFFIXES):
                raise ArgumentError(
                    "out must end in .zarr; for other formats, pass the result to io.write"
                )
            if not self._path.parent.is_dir():
                raise ArgumentError("its folder does not exist")
            if _lie_in(source.files, self._path):
                raise ArgumentError("it holds x, which would be lost")
            zarr.check_replaceable(self._path)
            self._partial = stack.enter_context(replacing(self._path))

    def begin(self, wanted: Wanted) -> None:
        shape, dtype = (wanted.channels, *wanted.shape), wanted.dtype().name
        with naming("write", self._path):
            self._out = zarr.create(self._partial, shape, dtype, self._affine)
        super().begin(wanted)

    def _store(self, start: Index, block: Array) -> None:
        with naming("write", self._path):
            zarr.write_box(self._out, (0, *start), block)

    def value(self) -> Any:
        return open_source(self._path, label=self._wanted.argmax)


def open_output(out: Any, x: Any, source: Input, stack: contextlib.ExitStack) -> Output:
    """Opens the output of `predict`, and checks what it can before the model has answered."""
    if _is_stored_as(out.data if isinstance(out, Volume) else out, x, source):
        raise ArgumentError("out is x, which windows would read after it has been overwritten")
    if out is None or isinstance(out, Volume) or is_array(out):
        return ArrayOutput(out, source)
    if isinstance(out, str | os.PathLike):
        return ZarrOutput(out, source, stack)
    if not all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__")):
        raise ArgumentTypeError(
            f"out is a {type(out).__name__}; expected an array, the path of a Zarr, or an object "
            "with shape and dtype whose slices can be assigned"
        )
    _check_size(tuple(out.shape), source.shape)
    _dtype_of(out)
    if getattr(out, "read_only", False) or (_is_hdf5(out) and out.file.mode == "r"):
        raise ArgumentError("out is read-only; open it for writing")
    return ObjectOutput(out)


def _is_stored_as(out: Any, x: Any, source: Input) -> bool:
    """Says whether `out` writes to the store that `x` is read from, but not by shared memory."""
    if isinstance(out, np.memmap) and out.filename:
        data = getattr(source, "data", None)
        if not isinstance(data, np.memmap) or not data.filename:
            return _lie_in(source.files, Path(out.filename))
        (mapping, begin, end), (other, out_begin, out_end) = (
            _place_in_file(data),
            _place_in_file(out),
        )
        is_same_file = _lie_in((Path(data.filename),), Path(out.filename))
        return is_same_file and mapping is not other and begin < out_end and out_begin < end
    if out is None or is_array(out) or isinstance(out, str | os.PathLike):
        return False
    if _is_hdf5(out):
        path = x.name if isinstance(x, Source) else x
        if isinstance(path, str | os.PathLike):  # which names a dataset, or a group with only one
            return _lie_in((Path(out.file.filename + (out.name or "")),), local_path(path))
        return bool(getattr(x, "id", None) == out.id)
    folder = zarr.folder_of(out)
    return out is x or bool(folder and _lie_in(source.files, folder))


def _is_hdf5(out: Any) -> bool:
    return type(out).__module__.startswith("h5py")


def _place_in_file(view: "np.memmap[Any, Any]") -> tuple[Array, int, int]:
    """Finds the mapping that a view is part of, and where in the file the view begins and ends."""
    mapping: Array = view
    while isinstance(mapping.base, np.ndarray):
        mapping = mapping.base
    first = (
        view.offset + view.ctypes.data - mapping.ctypes.data
    )  # a view keeps its mapping's offset
    begin, end = span(view.shape, view.strides, view.itemsize)
    return mapping, first + begin, first + end


def _check_size(shape: Index, size: Index) -> None:
    if len(shape) not in (3, 4) or shape[-3:] != size:
        raise ArgumentError(f"out has shape {shape}; expected its channels, and then {size} like x")


def _dtype_of(out: Any) -> DType:
    dtype = np.dtype(getattr(out.dtype, "numpy_dtype", out.dtype))  # the first is TensorStore's
    return as_dtype(dtype.newbyteorder("="), "the dtype of out")


def _lie_in(files: tuple[Path, ...], folder: Path) -> bool:
    return any(file.resolve().is_relative_to(folder.resolve()) for file in files)
