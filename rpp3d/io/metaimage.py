"""MetaImage, through SimpleITK.

Voxels in one run of a file are read here, as ITK maps none and does not notice a damaged stream.
"""

import functools
import re
import zlib
from pathlib import Path

import numpy as np

from rpp3d.io import itk
from rpp3d.io.stored import (
    DEFLATE_RATIO,
    Access,
    Array,
    Block,
    Index,
    Stored,
    check_holds,
    data_file,
)

NAME, SUFFIXES, READ_ONLY = "MetaImage", (), (".mha", ".mhd")

_IMAGE_IO = "MetaImageIO"
_HEADER_LIMIT = 1 << 20
_FIELD = re.compile(rb"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t\r]*(?:\n|\Z)")


def describe(path: Path) -> Stored:
    fields, offset = _fields(path)
    shape, axes, dtype, affine, _ = itk.read_header(path, _IMAGE_IO)

    def says(*names: str) -> bool:
        return any(fields.get(name, "")[:1] in ("T", "t", "1") for name in names)

    name = fields["ElementDataFile"]
    if name.startswith("LIST") or "%" in name or fields.get("BinaryData", "T")[:1] in "Ff0":
        fetch = functools.partial(itk.read_voxels, path, _IMAGE_IO, shape)
        return Stored(shape, axes, dtype, affine, fetch, Access.WHOLE)
    if name.upper() != "LOCAL":
        path, offset = data_file(path, name), 0
    is_big = says("BinaryDataByteOrderMSB", "ElementByteOrderMSB")
    block = Block(path, 0, shape, dtype.newbyteorder(">" if is_big else "<"))
    held, skip = path.stat().st_size, int(fields.get("HeaderSize", 0))
    if says("CompressedData"):
        check_holds(block.end, held * DEFLATE_RATIO)
        fetch = functools.partial(_inflate, block, max(skip, offset))
        return Stored(shape, axes, block.dtype, affine, fetch, Access.WHOLE, files=(path,))
    start = held - block.end if skip < 0 else skip  # -1 says that the voxels end the file
    return block._replace(offset=max(start, offset)).stored(axes, affine)


def _fields(path: Path) -> tuple[dict[str, str], int]:
    """The fields up to the last, which names the data file, and the place after them."""
    with path.open("rb") as file:
        start = file.read(_HEADER_LIMIT)
    fields = {}
    for match in _FIELD.finditer(start):
        fields[name := match[1].decode()] = match[2].decode(errors="surrogateescape")
        if name == "ElementDataFile":
            return fields, match.end()
    raise ValueError(
        f"it does not begin with a MetaImage header: up to {_HEADER_LIMIT} bytes of ASCII lines, "
        "the last of which gives the ElementDataFile"
    )


def _inflate(block: Block, start: int, index: Index) -> Array:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with the header of zlib or of gzip
    with block.path.open("rb") as file:
        file.seek(start)
        voxels = stream.decompress(file.read(), block.end + 1)
    check_holds(block.end, len(voxels))
    if not stream.eof:
        raise ValueError("it is truncated or damaged: its stream does not end with its voxels")
    return np.ndarray(block.shape, block.dtype, voxels)[index]
