"""On a GPU a step is replayed as a graph, where that gives what an eager step gives."""

import logging
import re
from contextlib import chdir, nullcontext
from unittest.mock import patch

import pytest
import torch
from torch import nn

from tests.gpu_cases import CASES, STORED
from tests.stand_in_gpu import DeviceError, StandInGpu
from tests.sweeps import plan_and_load
from tests.training.toy import Toy, soft, train, trainer, weights
from tune_constraints import algorithms as a
from tune_constraints.core import TrainOptions
from tune_constraints.models import text_batch
from tune_constraints.training import Cohort, Trainer

REPLAYED = [
    "nli-frozen-siamese",
    "nli-frozen-cross",
    "nli-finetuned-siamese",
    "nli-finetuned-cross",
    "classification-frozen",
    "classification-single-label",
    "classification-features",
    "classification-finetuned",
    "ste",
]
GPUS = pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.cuda)])


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "tune_constraints.engine")
    return caplog


def load(case):
    space = {"loss": list(a.built_in_values("loss")), "samples": 2}
    space["integration"] = list(a.built_in_values("integration"))
    with chdir(STORED):
        return plan_and_load({"task": CASES[case], "space": space})


def test_the_cases_are_all_that_claim_a_graph():
    claiming = []
    for case in CASES:
        plan, loaded = load(case)
        claiming += [case] * plan.task.can_replay(plan.task.model(loaded.data.info))
    assert sorted(claiming) == sorted(REPLAYED)


@GPUS
@pytest.mark.parametrize("case", REPLAYED)
def test_a_task_that_claims_a_graph_replays_it_to_the_weights_of_eager_steps(case, real, said):
    plan, loaded = load(case)
    # Each loss once, under one integration after another.
    by_loss = {(cell.loss, cell.exploration): [] for cell in loaded.space.cells}
    for cell in loaded.space.cells:
        by_loss[cell.loss, cell.exploration].append(cell)
    cells = [own[at % len(own)] for at, own in enumerate(by_loss.values(), REPLAYED.index(case))]
    options = {"batch_size": 4, "steps_per_epoch": 3, "clip_norm": 1, "schedule": "cosine"}
    options = TrainOptions(**options, precision="float32")

    def trained():
        """In a cohort, and then two of them alone."""
        algorithms = (plan.recipe.algorithm(loaded.typical(cell)) for cell in cells)
        found = [Trainer(plan.task, loaded.data, own, options, device="cuda") for own in algorithms]
        start, cohort = weights(found[0].model), Cohort(found)
        for _ in range(2):
            cohort.train_epoch()
        return [train(each, 2 if at < 2 else 0) - start for at, each in enumerate(found)]

    with nullcontext() if real else StandInGpu() as gpu:
        replayed = trained()
        assert real or gpu.replays >= 12
        with patch("tune_constraints.devices._graphs.MOST_GRAPHS", 0):
            for ours, eager in zip(replayed, trained(), strict=True):
                assert (ours - eager).norm() <= (0.01 if real else 0) * eager.norm()
    assert "without a CUDA graph" not in said.text


def test_texts_are_padded_to_few_lengths_but_never_past_the_longest():
    lengths = torch.arange(1, 201)
    table = {"offsets": nn.functional.pad(lengths.cumsum(0), (1, 0))}
    table["input_ids"] = torch.ones(int(lengths.sum()) + 1, dtype=torch.int32)
    few = table | {"longest_text": lengths.max()}
    masks = [text_batch(torch.tensor([row]), few)["attention_mask"] for row in range(200)]
    assert sorted({mask.shape[1] for mask in masks}) == [16, 32, 48, 64, 96, 128, 192, 200]
    assert [int(mask.sum()) for mask in masks] == lengths.tolist()


class Claiming(Toy):
    """Its `mistake` is made in each step."""

    def __init__(self, mistake):
        super().__init__()
        self.mistake, self.steps = mistake, 0

    def model(self, info):
        model = super().model(info)
        model.register_buffer("count", torch.zeros(()))
        return model

    def forward(self, model, batch):
        self.steps += 1
        return super().forward(model, {**batch, "x": self.mistake(self, model, batch["x"])})

    def can_replay(self, model):
        return True


def rebinding(task, model, x):
    model.count = model.count + 1
    return x + model.count / 10


def by_the_first_value(task, model, x):
    """What the batch decides in Python, without a wait that the rehearsal would notice."""
    with torch._C.DisableTorchFunction():
        return x * (1 + 5 * abs(x.detach().numpy()[0, 0].item()))


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda task, model, x: x / x.max().item(), "waits for the GPU, at .*test_graphs.py"),
        (lambda task, model, x: x + torch.ones(4).to(x.device, non_blocking=True), "from the host"),
        (rebinding, "does not update it in place"),
        (by_the_first_value, "a replay did not match an eager step"),
    ],
)
def test_a_step_that_no_graph_can_hold_goes_on_eagerly_and_says_why(mistake, reason, said):
    with StandInGpu() as gpu:
        found = train(trainer(soft(a.ProjBoth()), Claiming(mistake), device="cuda"), 3).cpu()
    assert torch.equal(found, train(trainer(soft(a.ProjBoth()), Claiming(mistake)), 3))
    (message,) = said.messages
    assert re.search(reason, message) and gpu.replays <= 1


def test_a_users_code_gets_no_graph_unless_it_claims_one():
    class Annealed(Toy):
        steps = 0

        def forward(self, model, batch):
            self.steps += 1
            return super().forward(model, {**batch, "x": batch["x"] * max(1, self.steps - 5)})

    with StandInGpu() as gpu:
        found = train(trainer(task=Annealed(), device="cuda"), 3).cpu()
        assert not gpu.captures
        train(trainer(task=Toy(), device="cuda"), 3)  # Nothing of the user's runs in its step.
        assert (gpu.captures, gpu.replays) == (1, 7)
    assert torch.equal(found, train(trainer(task=Annealed()), 3))


def test_a_state_that_is_loaded_between_epochs_reaches_the_graph():
    def run(device):
        each = trainer(soft(a.Monotone(dual_lr=0.5)), device=device)
        each.train_epoch()
        state = each.algorithm.state_dict()
        train(each, 1)
        each.algorithm.load_state_dict(state, device)
        return train(each, 2).cpu()

    with StandInGpu():
        found = run("cuda")
    assert torch.equal(found, run("cpu"))


def test_the_stand_in_refuses_what_a_real_capture_does_and_freezes_python():
    def captured(step):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return graph

    with StandInGpu():
        state = {"total": torch.zeros(2, device="cuda"), "factor": 1}
        graph = captured(lambda: state["total"].add_(state["factor"]))
        state["factor"] = 10
        graph.replay(), graph.replay()
        assert state["total"].tolist() == [2, 2]
        own = torch.Generator("cuda")
        refused = {
            "cannot wait": lambda: state["total"].sum().item(),
            "from the host": lambda: torch.ones(2).to("cuda", non_blocking=True),
            "registered": lambda: torch.rand(2, device="cuda", generator=own),
        }
        for message, step in refused.items():
            with pytest.raises(DeviceError, match=message):
                captured(step)
        graph = captured(lambda: state.update(total=state["total"] + 1))
        with pytest.raises(DeviceError, match="rebound"):
            graph.replay()


def test_cudnns_attention_is_off_where_shapes_vary():
    seen = set()

    class Watching(Toy):
        def forward(self, model, batch):
            seen.add(torch.backends.cuda.cudnn_sdp_enabled())
            return super().forward(model, batch)

    each = trainer(task=Watching())
    each.train_epoch(), each.evaluate()
    assert seen == {False} and torch.backends.cuda.cudnn_sdp_enabled()
