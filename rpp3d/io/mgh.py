"""FreeSurfer's MGH and MGZ, through nibabel."""

from pathlib import Path

from rpp3d.io.nifti import in_nibabel_order
from rpp3d.io.stored import Stored, is_gzip, open_bytes
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "MGH", (), (".mgz", ".mgh", ".mgh.gz")

_HEADER_BYTES = 284


def describe(path: Path) -> Stored:
    """Leaves out the footer, to reach which nibabel would decode the whole stream."""
    kind = need("nibabel").MGHImage.header_class
    with open_bytes(path) as file:
        start = file.read(_HEADER_BYTES)
    if len(start) < _HEADER_BYTES or int.from_bytes(start[:4]) != 1:
        raise ValueError("it does not begin with a whole MGH header")
    header = kind(start[: kind.template_dtype.fields["tr"][1]])
    return in_nibabel_order(header, path, _HEADER_BYTES, is_gzip(path), header.get_affine())
