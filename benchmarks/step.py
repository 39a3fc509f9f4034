"""A training step of each task, against a hand-written loop that does only that algorithm."""

import copy
import csv

import numpy as np
import torch

from benchmarks import by_hand
from benchmarks.figures import Figure, medians, timed
from benchmarks.workloads import ROOT, load
from tune_constraints.data import SRL_TAGS
from tune_constraints.devices._seeding import seed_globals, stream
from tune_constraints.tasks._ste._strings import B
from tune_constraints.training import Data, Split
from tune_constraints.training._batches import Batches
from tune_constraints.training.engine._layers import UniformDropout

STEPS, LR = 40, 1e-3
GENRES = ROOT / "examples" / "classification"
TAGGING = ROOT / "examples" / "tagging"
INTEGRATIONS = {"static": by_hand.static, "proj_both": by_hand.proj_both}


def run(setup):
    torch.set_num_threads(1)
    workloads = {
        "NLI": load(setup.snli()),
        "SRL": load(setup.ewt()),
        "STE": load({"task": "ste"}),
        "classification": load(GENRES / "sweep.yaml", "task.rules=[{hierarchy: genres.csv}]"),
        "tagging": load(TAGGING / "sweep.yaml", "task.rules=[bio]"),
    }
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        for name, (plan, loaded) in workloads.items():
            yield from compare(name, plan, loaded.data, device, STEPS, repeats=11)


def compare(name, plan, data, device, steps, repeats):
    for integration in INTEGRATIONS:
        require_same_weights(plan, data, integration, device)
        sides, _ = both_sides(plan, data, integration, device, steps)
        seconds = medians({side: timed(epoch) for side, epoch in sides.items()}, repeats)
        ours, theirs = (1000 * seconds[side] / steps for side in ("ours", "by hand"))
        yield Figure(
            f"Step of {name}, {integration}, {device}: time against a hand-written loop",
            ours / theirs,
            f"{ours:.2f} ms against {theirs:.2f} ms",
            at_most=1.2,
        )


def require_same_weights(plan, data, integration, device):
    """Both sides must do the same work, or their times say nothing."""
    sides, models = both_sides(plan, data, integration, device, steps=3)
    start = torch.nn.utils.parameters_to_vector(models[0].parameters())
    for epoch in sides.values():
        epoch()
    ours, theirs = (torch.nn.utils.parameters_to_vector(m.parameters()) - start for m in models)
    assert (ours - theirs).norm() < 0.01 * ours.norm(), f"{plan.label} differs under {integration}"


def both_sides(plan, data, integration, device, steps):
    """For each side, a function that trains for an epoch of `steps`; and their two models."""
    size, train = plan.spec.train.batch_size, data.splits["train"]
    rows = np.arange(steps * size) % len(train)
    train = Split({name: array[rows] for name, array in train.arrays.items()}, train.groups)
    data = Data(train, data.splits["validation"], shared=data.shared, info=data.info)
    params = {"loss": "binary", "exploration": "sampling", "samples": by_hand.DRAWS}
    params |= {"integration": integration, "weight": by_hand.WEIGHT, "lr": LR}
    trainer = plan.recipe.trainer(data, params, 0, device)
    batches = Batches(plan.task, train, data.shared, trainer.device)
    losses = _losses(plan, data.info, device)
    # A deep copy scatters an LSTM's weights, and moving it gathers them as cuDNN needs them.
    model = copy.deepcopy(trainer.model).to(device)
    for layer in model.modules():
        if type(layer) is torch.nn.Dropout:  # The trainer's masks, which are also the faster.
            layer.__class__ = UniformDropout
    loop = by_hand.Loop(model, batches, losses, INTEGRATIONS[integration], LR)
    epochs = iter(range(10**6))

    def hand_written():
        key = 0, next(epochs)
        seed_globals(*key, "dropout")
        order = torch.randperm(len(rows), generator=stream(*key, "order")).split(size)
        loop.train(order, stream(*key, "draws", device=device))
        next(loop.model.parameters()).sum().item()  # Wait for a GPU, as an epoch's logs do.

    return {"ours": trainer.train_epoch, "by hand": hand_written}, (trainer.model, loop.model)


def _losses(plan, info, device):
    task = plan.label
    if task == "nli":
        return by_hand.nli
    if task == "srl":
        return by_hand.srl(SRL_TAGS, device)
    if task == "ste":
        return by_hand.ste(plan.task.forward, B)
    if task == "tagging":
        return by_hand.tagging(info["labels"], device)
    _, *edges = csv.reader((GENRES / "genres.csv").read_text().splitlines())
    edges = [[info["labels"].index(label) for label in edge] for edge in edges]
    return by_hand.classification(*torch.tensor(edges, device=device).T.contiguous())
