"""Which shared libraries this process has loaded."""

from pathlib import Path


def loaded(library: str) -> list[Path]:
    """The files of that library which are mapped into this process."""
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as lines:
        paths = {Path(line[line.index("/") :].strip()) for line in lines if library in line}
    return sorted(path for path in paths if path.name.startswith(f"lib{library}.so"))
