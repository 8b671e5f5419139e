"""Runs nnU-Net's commands, which are given as lists of arguments, in one process."""

import importlib.metadata
import json
import multiprocessing
import sys
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from support.nnunet import PRIMUS

    sys.modules[PRIMUS] = mock.Mock()
    # nnU-Net spawns its workers, each of which would take seconds to import it anew.
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["nnunetv2.inference.predict_from_raw_data"])
    multiprocessing.get_context = lambda method=None: server
    scripts = importlib.metadata.entry_points(group="console_scripts")
    with mock.patch("torch.set_num_interop_threads"):  # which can be called only once
        for command in json.loads(sys.argv[1]):
            sys.argv = command
            try:
                scripts[command[0]].load()()
            except InterruptedError:
                print("interrupted")
