"""Fills the kernel cache ahead of time: python build.py --arch gfx942,sm_90"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    if __spec__ is None:
        from rpp3d.cli.main import main

        sys.exit(main(["compile", *sys.argv[1:]]))
    # `python -m build` found this file before PyPA's package of the same name.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    runpy.run_module("build", run_name="__main__", alter_sys=True)
