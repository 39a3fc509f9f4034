"""Every built-in task and integration on the stand-in GPU, and on a real one if there is one."""

import math
from contextlib import chdir, contextmanager

import pytest
import torch
from safetensors.torch import load, save

from tests.gpu_cases import CASES, STORED
from tests.internals import patch_internal
from tests.stand_in_gpu import DeviceError, StandInGpu
from tests.sweeps import plan_and_load
from tune_constraints import algorithms as a
from tune_constraints.constraints import CannotEnforce
from tune_constraints.core import TrainOptions
from tune_constraints.tasks import BUILT_IN_TASKS, built_in_task
from tune_constraints.training import Trainer, _batches

INTEGRATIONS = list(a.built_in_values("integration"))
LOSSES = list(a.built_in_values("loss"))
RECIPES = [{}, {"optimizer": "sgd"}, {"schedule": "cosine"}, {"optimizer": "adam"}]


def runs():
    """Each run is a case, an integration, and a turn that picks among the task's legal cells."""
    seen = set()
    for at, (case, task) in enumerate(CASES.items()):
        if task["name"] in seen:
            yield case, INTEGRATIONS[at % len(INTEGRATIONS)], at
        else:
            seen.add(task["name"])
            yield from ((case, name, at + turn) for turn, name in enumerate([None, *INTEGRATIONS]))


@pytest.fixture(scope="module")
def loaded():
    """A case's plan and data, loaded once, on the CPU."""
    found = {}

    def of(case):
        if case not in found:
            space = {"loss": LOSSES, "integration": INTEGRATIONS, "samples": 2}
            with chdir(STORED):
                found[case] = plan_and_load({"task": CASES[case], "space": space})
        return found[case]

    return of


class RealGpu:
    """What `StandInGpu` records, as far as CUDA tells. It raises at a wait."""

    waits = uploads = ()

    def clear(self):
        torch.cuda.set_sync_debug_mode("error")


@contextmanager
def real_gpu():
    try:
        yield RealGpu()
    finally:
        torch.cuda.set_sync_debug_mode("default")


GPUS = pytest.mark.parametrize(
    "new_gpu", [StandInGpu, pytest.param(real_gpu, marks=pytest.mark.cuda)]
)


def new_trainer(plan, loaded, integration, turn=0, device="cuda", task=None, **options):
    """Two steps to an epoch. `turn` also picks the optimiser, and whether a batch is in parts."""
    algorithm = None
    if integration is not None:
        cells = [cell for cell in loaded.space.cells if cell.integration == integration]
        algorithm = plan.recipe.algorithm(loaded.typical(cells[turn % len(cells)]))
    size = math.ceil(len(loaded.data.splits["train"]) / 2)
    options = {"batch_size": size, "accumulate": 1 + turn % 3 // 2, "clip_norm": 1, **options}
    options = TrainOptions.parse(RECIPES[turn % len(RECIPES)] | options)
    return Trainer(task or plan.task, loaded.data, algorithm, options, device=device)


def watched_epoch(trainer, gpu):
    """Train an epoch whose steps must neither wait nor copy features, and return its logs."""
    widths = {trainer.data.shared[name].shape[-1] for name in {"features"} & {*trainer.data.shared}}

    def after_step(step, steps):
        assert not gpu.waits, f"the host waited: {gpu.waits}"
        copied = [u for u in gpu.uploads if u.dtype.is_floating_point and widths & {*u.shape[-1:]}]
        assert not copied, f"features were copied: {copied}"
        if step == steps and isinstance(gpu, RealGpu):
            torch.cuda.set_sync_debug_mode("default")  # The epoch's logs are read next.

    gpu.clear()
    return trainer.train_epoch(after_step)


def test_every_built_in_task_has_a_case():
    missing = set(BUILT_IN_TASKS) - {task["name"] for task in CASES.values()}
    missing.remove("generation")  # Its steps wait for text; tests/tasks/generation has its case.
    assert not missing, f"add {missing} to CASES in tests/gpu_cases.py"


@GPUS
@pytest.mark.parametrize(("case", "integration", "turn"), list(runs()))
def test_it_trains_resumes_and_evaluates(loaded, new_gpu, case, integration, turn):
    arguments = *loaded(case), integration, turn
    with new_gpu() as gpu:
        straight = new_trainer(*arguments)
        assert all(parameter.is_cuda for parameter in straight.model.parameters())
        for _ in range(3):  # Its first steps copy each rule's indices, and check their graphs.
            straight.train_epoch()
        checkpoint = save(straight.state_dict())
        logs = watched_epoch(straight, gpu)
        resumed = new_trainer(*arguments)
        resumed.load_state_dict(load(checkpoint))
        # Some of CUDA's kernels add in no fixed order.
        tolerance = 0 if new_gpu is StandInGpu else 0.05
        assert resumed.train_epoch() == pytest.approx(logs, rel=tolerance, abs=tolerance)
        measured = resumed.evaluate()
        try:
            assert resumed.evaluate(enforce=True)["violation"] <= measured["violation"]
        except CannotEnforce:
            assert not all(group.rules for group in loaded(case)[1].groups)
        state = resumed.state_dict()
    on_cpu = new_trainer(*arguments, device="cpu")
    on_cpu.load_state_dict(state)
    if new_gpu is StandInGpu and not on_cpu.task.mixed_precision:
        assert on_cpu.evaluate() == measured


@GPUS
@pytest.mark.parametrize("case", ["tagging-bilstm", "nli-lstm-cross", "ste"])
def test_recurrent_layers_stay_in_float32_under_bfloat16(loaded, new_gpu, case):
    with new_gpu():
        trainer = new_trainer(*loaded(case), "static", precision="bfloat16")
        found = set()
        for layer in trainer.model.modules():
            if isinstance(layer, torch.nn.LSTM):
                layer.register_forward_hook(lambda layer, args, out: found.add(out[0].dtype))
        trainer.train_epoch()
        trainer.evaluate()
    assert found == {torch.float32}


@GPUS
@pytest.mark.parametrize(
    ("case", "device", "precision", "expected"),
    [
        ("classification-finetuned", "cuda", "auto", torch.bfloat16),
        ("classification-finetuned", "cuda", "float32", torch.float32),
        ("classification-frozen", "cuda", "auto", torch.float32),
        ("classification-frozen", "cuda", "bfloat16", torch.bfloat16),
        ("classification-frozen", "cpu", "bfloat16", torch.float32),
    ],
)
def test_a_gpu_evaluates_in_the_training_precision(
    loaded, new_gpu, case, device, precision, expected
):
    with new_gpu():
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            pytest.skip("this GPU has no bfloat16")
        trainer = new_trainer(*loaded(case), None, device=device, precision=precision)
        found = set()
        trainer.model.register_forward_hook(lambda model, args, logits: found.add(logits.dtype))
        trainer.evaluate()
    assert found == {expected}


@GPUS
def test_an_expanded_attention_mask_changes_no_output(loaded, new_gpu):
    plan, data = (arguments := loaded("tagging-finetuned"))[0], arguments[1].data

    def logits(device):
        model = new_trainer(*arguments, None, device=device).model.eval()
        split = data.splits["train"]
        batches = _batches.iterate_batches(plan.task, split, 16, shared=data.shared, device=device)
        batch = next(batches)
        assert not batch["attention_mask"].all()
        return plan.task.forward(model, batch).logits.detach().cpu()

    with new_gpu():
        found = logits("cuda")
    assert torch.allclose(found, logits("cpu"), atol=1e-4)


def changed(plan, **methods):
    cls = built_in_task(plan.spec.task["name"])
    return type("Changed", (cls,), methods)(plan.task.options)


def loss_with(mistake):
    def loss(task, output, batch):
        return type(task).__base__.loss(task, output, batch) + 0 * mistake(output.logits).sum()

    return {"loss": loss}


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (loss_with(lambda x: x * torch.ones(x.shape)), DeviceError, "two devices"),
        (loss_with(lambda x: torch.from_numpy(x.detach().numpy())), DeviceError, "NumPy"),
        (loss_with(lambda x: x.long()[0].T @ x.long()[0]), DeviceError, "no mm"),
        (
            loss_with(lambda x: torch.rand(2, device=x.device, generator=torch.Generator())),
            DeviceError,
            "generator",
        ),
        (loss_with(lambda x: x * x.max().item()), AssertionError, "waited"),
        (loss_with(lambda x: x[x > 0]), AssertionError, "waited"),
        (loss_with(lambda x: x[torch.tensor([0, 1])]), AssertionError, "waited"),
        (loss_with(lambda x: torch.tensor([1.0], device=x.device)), AssertionError, "waited"),
        (loss_with(lambda x: torch.tensor(x.tolist())), AssertionError, "waited"),
        ({"gpu_tables": ()}, AssertionError, "features were copied"),
    ],
)
def test_the_stand_in_catches_a_mistake_in_a_task(loaded, mistake, error, message):
    plan, data = loaded("classification-frozen")
    with StandInGpu() as gpu, pytest.raises(error, match=message):
        trainer = new_trainer(plan, data, "static", task=changed(plan, **mistake))
        for _ in range(2):
            trainer.train_epoch()
        watched_epoch(trainer, gpu)


def test_the_stand_in_catches_a_state_that_is_resumed_on_the_cpu(loaded, monkeypatch):
    restore = a.Algorithm.load_state_dict
    monkeypatch.setattr(a.Algorithm, "load_state_dict", lambda it, state, _: restore(it, state))
    with StandInGpu():
        first, second = (new_trainer(*loaded("srl-mlp"), "proj_both") for _ in range(2))
        first.train_epoch()
        second.load_state_dict(first.state_dict())
        with pytest.raises(DeviceError, match="two devices"):
            second.train_epoch()


def test_the_stand_in_catches_a_recurrent_layer_under_autocast(loaded, monkeypatch):
    patch_internal(monkeypatch, "_in_float32", lambda layer: torch.enable_grad())
    with StandInGpu(), pytest.raises(DeviceError, match="float16"):
        new_trainer(*loaded("ste"), None, precision="bfloat16").train_epoch()


def test_a_subclass_with_its_own_collate_gets_its_tables_on_the_cpu(loaded):
    def collate(task, rows, shared):
        return {**rows, "features": torch.from_numpy(shared["features"].numpy()[rows["row"]])}

    plan, data = loaded("classification-frozen")
    with StandInGpu():
        own = new_trainer(plan, data, "static", task=changed(plan, collate=collate))
        assert own.train_epoch() == new_trainer(plan, data, "static").train_epoch()
