"""The cases that test_ddp.py compares. As a script, it is one of the two DDP processes."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState
from torch import nn

from tests.adapters import runs
from tune_constraints.adapters import ConstrainedTrainer
from tune_constraints.core import InputError

CASES = [*runs.INTEGRATIONS, "baseline", "static-rare", "proj_both-rare"]
CASES += ["monotone-overflow", "proj_both-overflow", "static-summed"]


class WithRareParameter(runs.Network):
    """Only row 0 uses `rare`, so at most one process does. Nothing uses `spare`."""

    def __init__(self):
        super().__init__()
        self.rare, self.spare = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.ones(1))
        self.register_buffer("last", torch.zeros(()))
        self.met = []

    def forward(self, x, labels=None, **kwargs):
        self.met.append(float(self.last))
        self.last.copy_(x.sum())
        if (rows := (x == runs.X[0]).all(-1, keepdim=True)).any():
            x = x + rows * self.rare
        return super().forward(x, labels)


def train(framework, case, folder, processes):
    """Each step has 8 labelled and 8 unlabelled rows: whole, or in two parts on two processes."""
    AcceleratorState._reset_state(reset_partial_state=True)
    integration, _, variant = case.partition("-")
    size = 8 // processes**2
    method = runs.method(None if case == "baseline" else integration)
    run = runs.Run(folder, method, size=size, unlabelled=size, parts=processes, processes=processes)
    keywords = {}
    if framework == "transformers":
        run.labels = runs.RAGGED
        if variant == "summed":
            keywords["compute_loss_func"] = runs.summed
    if variant == "rare":
        run.model = WithRareParameter()
    if variant == "overflow":
        run.x, run.precision = runs.X.index_fill(0, torch.tensor(11), 1e6), "fp16"
    return {
        "weights": runs.FRAMEWORKS[framework](run, **keywords),
        "logs": [runs.figures(logs) for logs in run.logs],
        "scale": run.scaler.get_scale(),
        "buffers": getattr(run.model, "met", None),
    }


def refusal(folder, **changes):
    """The message with which a Trainer with these arguments refuses to train."""
    AcceleratorState._reset_state(reset_partial_state=True)
    run = runs.Run(folder, runs.method("static"))
    args = runs.arguments(folder, ddp_backend="gloo", **changes)
    try:
        examples = runs.Examples(run)
        ConstrainedTrainer(run.model, args, train_dataset=examples, method=run.method).train()
    except InputError as error:
        return str(error)
    return "it trained"


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    found = {
        (framework, case): train(framework, case, folder, 2)
        for framework in runs.FRAMEWORKS
        for case in CASES
    }
    found["static_graph"] = refusal(folder, ddp_static_graph=True)
    found["fsdp"] = refusal(folder, fsdp=True)
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()
