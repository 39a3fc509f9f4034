"""Optimisers and schedules, ours or a task's, against a plain loop and across a checkpoint."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load, save
from torch.optim import lr_scheduler as schedulers

from tests.internals import Recipe, SweepSpec, TrialRun
from tests.sweeps import TOY, plan_and_load, sweep_in_process
from tests.training.toy import Toy, soft, train, trainer, weights
from tests.trial.changes.own_task import small_spec, write_task
from tune_constraints import InputError, load_results
from tune_constraints.algorithms import ProjBoth

TORCH = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}


class Watched(Toy):
    """It remembers its training batches, and takes its optimiser and scheduler from functions."""

    def __init__(self, optimizer=lambda model, options: None, scheduler=lambda *arguments: None):
        super().__init__()
        self.batches, self._optimizer, self._scheduler = [], optimizer, scheduler

    def supervised_loss(self, model, batch):
        self.batches.append(batch)
        return super().supervised_loss(model, batch)

    def build_optimizer(self, model, options):
        return self._optimizer(model, options)

    def build_scheduler(self, optimizer, options, steps):
        return self._scheduler(optimizer, options, steps)


def plain_loop(model, batches, optimizer, scheduler):
    for batch in batches:
        optimizer.zero_grad()
        Toy().supervised_loss(model, batch).backward()
        optimizer.step()
        scheduler.step()
    return weights(model)


def two_groups(model, options):
    groups = [{"params": model[0].parameters(), "lr": options.lr / 10}]
    return torch.optim.SGD([*groups, {"params": model[3].parameters()}], options.lr, momentum=0.9)


def one_cycle(optimizer, options, steps):
    return schedulers.OneCycleLR(optimizer, [0.01, 0.1], total_steps=steps)


def in_sequence(optimizer, options, steps):
    parts = schedulers.LinearLR(optimizer), schedulers.MultiStepLR(optimizer, [2, 5], 0.5)
    return schedulers.SequentialLR(optimizer, parts, [3])


@pytest.mark.parametrize(
    ("name", "schedule", "theirs"),
    [
        ("adamw", "linear", "linear"),
        ("adam", "cosine", "cosine"),
        ("sgd", "constant", "constant_with_warmup"),
    ],
)
def test_each_stage_is_torchs_optimiser_under_the_schedule_of_transformers(name, schedule, theirs):
    options = {"optimizer": name, "schedule": schedule, "schedule_warmup": 0.3, "weight_decay": 0.1}
    ours = trainer(task=Watched(), epochs=5, warmup_epochs=2, warmup_lr=0.05, **options)
    model, found = copy.deepcopy(ours.model), train(ours, 5)
    for lr, batches, rising in (0.05, ours.task.batches[:6], 2), (0.02, ours.task.batches[6:], 3):
        optimizer = TORCH[name](model.parameters(), lr, weight_decay=0.1)
        scheduler = transformers.get_scheduler(theirs, optimizer, rising, len(batches))
        expected = plain_loop(model, batches, optimizer, scheduler)
    torch.testing.assert_close(found, expected)


def test_a_tasks_own_groups_and_scheduler_train_as_in_a_plain_loop():
    ours = trainer(task=Watched(two_groups, one_cycle), epochs=4)
    model, found = copy.deepcopy(ours.model), train(ours, 4)
    optimizer = two_groups(model, ours.options)
    expected = plain_loop(model, ours.task.batches, optimizer, one_cycle(optimizer, None, 12))
    assert torch.equal(found, expected)


@pytest.mark.parametrize(
    ("hooks", "options"),
    [
        ((), {"schedule": "linear", "schedule_warmup": 0.4, "warmup_epochs": 2, "warmup_lr": 0.1}),
        ((), {"optimizer": "adam", "steps_per_epoch": 2}),
        ((two_groups, one_cycle), {}),
        ((lambda model, options: torch.optim.NAdam(model.named_parameters()), in_sequence), {}),
        ((two_groups, lambda found, *_: schedulers.ReduceLROnPlateau(found, patience=1)), {}),
    ],
)
def test_every_epoch_continues_bit_for_bit(hooks, options):
    def new():
        return trainer(soft(ProjBoth()), Watched(*hooks), epochs=5, **options)

    def finish(run):
        states = []
        while run.epoch < 5:
            run.train_epoch()
            run.observe(0.5)
            states.append(save(run.state_dict()))
        return states

    states = finish(new())
    for epoch, state in enumerate(states[:-1], 1):
        resumed = new()
        resumed.load_state_dict(load(state))
        assert finish(resumed) == states[epoch:]


def test_short_epochs_go_on_through_the_same_passes():
    whole, short = trainer(task=Watched()), trainer(task=Watched(), steps_per_epoch=2)
    train(short, 1)
    assert len(short.task.batches) == 2
    assert torch.equal(train(short, 2), train(whole, 2))


def test_parameters_that_the_optimiser_lacks_stay_and_are_not_clipped_with_the_rest():
    def head(model, options):
        return torch.optim.SGD(model[3].parameters(), 1.0)

    ours = trainer(task=Watched(head), clip_norm=0.01, steps_per_epoch=1)
    before = weights(ours.model)
    moved = train(ours, 1) - before
    assert not moved[:40].any()
    assert float(moved.norm()) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (lambda model, options: "adam", "must return a torch optimiser"),
        (lambda model, options: torch.optim.LBFGS(model.parameters()), "needs no closure"),
        (lambda model, options: two_groups(copy.deepcopy(model), options), "not a parameter"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused(optimizer, message):
    with pytest.raises(InputError, match=message):
        train(trainer(task=Watched(optimizer)), 1)


def test_training_beyond_the_schedule_is_refused():
    with pytest.raises(InputError, match="brought the learning rate to 0 in epoch 2"):
        train(trainer(epochs=2, schedule="cosine"), 3)


def test_a_sweep_searches_the_optimiser_and_the_schedule(tmp_path):
    spec = small_spec(TOY, train={"epochs": 2, "batch_size": 16})
    choices = {"optimizer": ["adamw", "sgd"], "schedule": ["constant", "linear"], "lr": 0.05}
    spec["space"] |= choices | {"schedule_warmup": [0, 0.5]}
    sweep_in_process(tmp_path, spec | {"search": {"algorithm": "grid"}})
    results = load_results(tmp_path)
    assert len(results.groupby(["optimizer", "schedule", "schedule_warmup"])) == 8
    assert results["train_loss"].nunique() == 8


def test_a_plateau_is_judged_by_the_validation_score(tmp_path):
    body = """
    def build_scheduler(self, optimizer, options, steps):
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
        return self.plateau"""
    plan, loaded = plan_and_load(small_spec(write_task(tmp_path, body)))
    run = TrialRun(plan.recipe, loaded.data, {"loss": "none"}, 0)
    metrics = run.advance()["metrics"]
    score = run.objective.score(metrics["performance"], metrics["violation"])
    assert run.trainer.task.plateau.best == score


def test_a_tasks_option_with_a_name_of_train_is_refused_but_stays_its_own_in_a_stored_trial(
    tmp_path,
):
    body = """
    class Options(Toy.Options):
        schedule: str = "early"
    model_options = ("schedule",)"""
    spec = small_spec(write_task(tmp_path, body))
    with pytest.raises(InputError, match="'schedule' is also another option's name; rename it"):
        plan_and_load(spec)
    recipe = Recipe(
        SweepSpec.parse(spec | {"task": {"name": "mine.py:Mine"}}),
        {"mine.py": (tmp_path / "mine.py").read_text()},
    )
    params = {"schedule": "late"}
    assert recipe.task(params).options.schedule == "late"
    assert recipe.train_options(params).schedule == "constant"
