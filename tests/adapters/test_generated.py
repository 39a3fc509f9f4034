"""A model that writes text, under either framework."""

import copy
from functools import partial

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader

from tests.adapters.runs import arguments
from tests.internals import stream
from tests.sweeps import plan_and_load
from tests.tiny_writers import END, save_writer, tiny_model, word_task
from tune_constraints.adapters import (
    ConstrainedTrainer,
    ConstraintCallback,
    Method,
    constrained_loss,
)
from tune_constraints.algorithms import Algorithm
from tune_constraints.constraints import Program, group_constraints
from tune_constraints.core import InputError
from tune_constraints.models import Generated

STEPS, LR, SEED = 3, 0.1, 5
PARAMS = {"loss": "real", "exploration": "sampling", "samples": 4, "integration": "proj_sup"}
PARAMS |= {"control_variate": True, "kl_to_start": 0.5}
LOW = Program("low", lambda batch, labels: (labels > 4).float().mean(-1))
ROWS = {
    "llama": {"input_ids": [3, 4, 5, 6, END], "labels": [-100, -100, -100, 6, END]},
    "t5": {"input_ids": [3, 4, 5, END], "labels": [6, END]},
}


def collate(rows):
    batch = {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}
    return batch | {"attention_mask": torch.ones_like(batch["input_ids"])}


def written(model, batch):
    """As docs/export.md has it."""
    prompt = batch["attention_mask"].bool()
    if not model.config.is_encoder_decoder:
        prompt = prompt & (batch["labels"] == -100)
    return Generated(model, batch["input_ids"], prompt, max_new_tokens=3)


def in_a_loop(model, method, rows, folder):
    algorithm, groups = copy.deepcopy(method.algorithm), group_constraints(method.constraints)
    optimiser, batch = torch.optim.SGD(model.parameters(), LR), collate(rows)
    for step in range(STEPS):
        optimiser.zero_grad()
        generator = stream(SEED, step, 0, "draws", device=torch.device("cpu"))
        terms = algorithm.terms(groups, written(model, batch), batch, generator=generator)
        algorithm.backward(model(**batch).loss, terms, model.parameters())
        optimiser.step()


def in_transformers(model, method, rows, folder, **keywords):
    options = {"max_steps": STEPS, "learning_rate": LR, "optim": "sgd", "seed": SEED}
    ConstrainedTrainer(
        model,
        arguments(folder, **options, lr_scheduler_type="constant", max_grad_norm=0),
        train_dataset=rows,
        data_collator=collate,
        method=method,
        output=lambda outputs, batch: written(model, batch),
        **keywords,
    ).train()


def in_lightning(model, method, rows, folder):
    class Writer(pl.LightningModule):
        def training_step(self, batch):
            return constrained_loss(self, model(**batch).loss, written(model, batch), batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), LR)

    module = Writer()
    module.model = model
    torch.manual_seed(SEED)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    callbacks = [ConstraintCallback(method)]
    trainer = pl.Trainer(accelerator="cpu", max_epochs=STEPS, callbacks=callbacks, **quiet)
    trainer.fit(module, DataLoader(rows, len(rows), collate_fn=collate))


def trained(fit, kind, folder, constraints=(LOW,), **params):
    model = tiny_model(kind, 8, dropout=0)
    fit(
        model, Method(Algorithm.from_params(PARAMS | params), constraints), [ROWS[kind]] * 4, folder
    )
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("fit", [in_transformers, in_lightning])
@pytest.mark.parametrize("kind", ROWS)
def test_it_reaches_the_weights_of_a_plain_loop(fit, kind, tmp_path):
    expected = trained(in_a_loop, kind, tmp_path)
    torch.testing.assert_close(trained(fit, kind, tmp_path), expected, atol=1e-4, rtol=0)
    for other in ({"weight": 3}, {"kl_to_start": 0}):
        assert (trained(in_a_loop, kind, tmp_path, **other) - expected).abs().max() > 1e-3


@pytest.mark.parametrize("kind", ROWS)
def test_unlabelled_prompts_count(kind, tmp_path):
    more = {"llama": {"labels": [-100, -100]}, "t5": {"decoder_input_ids": [0]}}[kind]
    fit = partial(in_transformers, unlabelled_dataset=[{"input_ids": [7, 2]} | more] * 4)
    only = {"group_weights.low.labelled": 0, "kl_to_start": 0}
    moved = trained(fit, kind, tmp_path, **only) - trained(in_transformers, kind, tmp_path, **only)
    assert moved.abs().max() > 1e-3


def test_the_rules_of_the_task_generation_say_that_they_stay_in_it(tmp_path):
    task = word_task(save_writer("llama", tmp_path / "model"), tmp_path)
    plan, loaded = plan_and_load({"task": task})
    with pytest.raises(InputError, match=r"load_method\(\.\.\., constraints="):
        trained(in_transformers, "llama", tmp_path, plan.task.constraints(loaded.data.info))
