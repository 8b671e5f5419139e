"""Pairs of .hdr and .img, through nibabel: Analyze 7.5, and NIfTI in two files."""

from pathlib import Path

from rpp3d.io import nifti
from rpp3d.io.stored import Stored, open_bytes
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "Analyze", (), (".hdr", ".img", ".hdr.gz", ".img.gz")


def describe(path: Path) -> Stored:
    header_file, voxel_file = (_partner(path, suffix) for suffix in (".hdr", ".img"))
    is_packed = voxel_file.suffix.lower() == ".gz"  # plain voxels may begin as a gzip stream does
    if (header := nifti.read_header(header_file)) is not None:
        stored = nifti.describe_voxels(header, voxel_file, header.get_data_offset(), is_packed)
        return stored._replace(files=(header_file, voxel_file))
    kind = need("nibabel").Spm2AnalyzeImage
    with open_bytes(header_file) as file:
        if not kind.header_class.may_contain_header(file.read(kind.header_class.sizeof_hdr)):
            raise ValueError(f"{header_file.name} is no whole Analyze or NIfTI header")
    files = {"header": header_file, "image": voxel_file, "mat": _sibling(path, ".mat")}
    image = kind.from_file_map(kind.make_file_map({k: str(v) for k, v in files.items()}))
    voxels = image.dataobj  # which has taken the offset and the scaling from the header
    stored = nifti.in_nibabel_order(
        image.header, voxel_file, voxels.offset, is_packed, image.affine
    )
    return stored._replace(
        slope=float(voxels.slope), intercept=float(voxels.inter), files=tuple(files.values())
    )


def _sibling(path: Path, suffix: str) -> Path:
    """The file of the same name with this suffix, whether or not it is compressed."""
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    suffix = suffix.upper() if plain.suffix.isupper() else suffix
    choices = [plain.with_suffix(suffix), plain.with_suffix(f"{suffix}.gz")]
    return path if path in choices else next(filter(Path.is_file, choices), choices[0])


def _partner(path: Path, suffix: str) -> Path:
    if not (found := _sibling(path, suffix)).is_file():
        raise ValueError(f"{found.name}, the other file of its pair, is missing")
    return found
