"""Trains for an epoch in two processes on the CPU, each of which reports in a file."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[2]))
from rpp3d.integrations.nnunet import nnUNetTrainer_rpp3d

from support import nnunet


def run(rank, root):
    torch.distributed.init_process_group("gloo", f"file://{root}/meeting", rank=rank, world_size=2)
    np.random.seed(0)
    plans, labels = {**nnunet.PLANS, "continue_training": False}, {"channel_names": {0: "", 1: ""}}
    # nnU-Net gives each rank a GPU.
    with mock.patch("torch.cuda.device_count", lambda: 2):
        trainer = nnUNetTrainer_rpp3d(
            plans, "3d_fullres", "all", labels | nnunet.PLAIN, torch.device("cpu")
        )
    trainer.device, trainer.grad_scaler = torch.device("cpu"), None
    base = sys.modules[nnUNetTrainer_rpp3d.__base__.__module__]
    base.DDP = type(
        "DDP",
        (base.DDP,),
        {
            "__init__": lambda self, net, device_ids: (
                torch.nn.parallel.DistributedDataParallel.__init__(self, net)
            )
        },
    )
    trainer.num_epochs, trainer.num_iterations_per_epoch = 1, 5
    trainer.num_val_iterations_per_epoch = 2
    trainer.logger.plot_progress_png = lambda *_: None
    trainer.run_training()
    batches = (next(trainer.dataloader_val) for _ in range(60))
    report = {
        "weights": [own.sum().item() for own in trainer.network.parameters()],
        "validation": float(trainer.logger.get_value("val_losses", step=-1)),
        "patches": [
            list(zip(b["keys"], b["target"][0].flatten(1).any(1).tolist(), strict=True))
            for b in batches
        ],
    }
    Path(root, f"rank{rank}.json").write_text(json.dumps(report))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, (sys.argv[1],), 2, start_method="fork")
