"""Which shared libraries this process has loaded."""

from pathlib import Path


def loaded(library: str) -> list[Path]:
    """The files of that library which are mapped into this process."""
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as lines:
        names = {line.split(maxsplit=5)[-1].strip() for line in lines if library in line}
    paths = {Path(name.removesuffix(" (deleted)")) for name in names}  # as after an upgrade
    return sorted(path for path in paths if path.name.startswith(f"lib{library}.so"))
