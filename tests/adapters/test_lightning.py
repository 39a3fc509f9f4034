"""What is particular to Lightning."""

import dataclasses

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
import transformers
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy

from tests.adapters.runs import Module, Run, method, module_class, with_lightning
from tests.adapters.test_transformers import bert
from tune_constraints.adapters import ConstraintCallback, constrained_loss
from tune_constraints.core import InputError


def test_the_older_package_name_works_too(tmp_path):
    cls = module_class(pytorch_lightning)
    found = with_lightning(Run(tmp_path, method("proj_both")), cls, pytorch_lightning)
    assert torch.equal(found, with_lightning(Run(tmp_path, method("proj_both"))))


class SkipsSecondParts(Module):
    def training_step(self, batch, index):
        return None if index % 2 else {"loss": 2 * super().training_step(batch, index)}


def test_a_step_whose_last_batch_is_skipped_is_still_taken(tmp_path):
    run = Run(tmp_path, method("proj_both"), size=4, parts=2, unlabelled=0)
    kept = run.order.view(-1, 3, 8)[..., :4].flatten(1)
    expected = with_lightning(Run(tmp_path, method("proj_both"), kept, size=4, unlabelled=0))
    torch.testing.assert_close(with_lightning(run, SkipsSecondParts), expected)


class ReturnsItsOwnLoss(Module):
    def training_step(self, batch, index):
        return self.network(**batch)["loss"]


class AddsATerm(Module):
    def training_step(self, batch, index):
        return super().training_step(batch, index) + self.network(**batch)["loss"]


class GivesLogits(Module):
    def training_step(self, batch, index):
        outputs = self.network(**batch)
        return constrained_loss(self, outputs["loss"], outputs["logits"])


class Manual(Module):
    automatic_optimization = False


class SecondOrder(Module):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters())


class Freezes(Module):
    def on_train_epoch_end(self):
        self.network.layers[0].requires_grad_(False)


@pytest.mark.parametrize(
    ("cls", "changes", "message"),
    [
        (ReturnsItsOwnLoss, {}, "must return what constrained_loss returns"),
        (AddsATerm, {}, "must return what constrained_loss returns"),
        (GivesLogits, {}, r"such as Factorised\(logits\), found Tensor"),
        (Module, {"callbacks": []}, "needs one ConstraintCallback .* found 0"),
        (Manual, {}, "needs automatic optimisation"),
        (SecondOrder, {}, "LBFGS takes a batch several times"),
        (Freezes, {}, "running means over 94 weights, and this step trains 54"),
    ],
)
def test_what_would_train_wrongly_is_refused(cls, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        with_lightning(Run(tmp_path, method("proj_both")), cls, **changes)


@pytest.mark.parametrize(
    "kind", [FSDPStrategy, pl.strategies.DeepSpeedStrategy, pl.strategies.ModelParallelStrategy]
)
def test_a_strategy_that_shards_is_refused(kind, tmp_path):
    """Lightning builds these only with a GPU or their own library, so this one is left empty."""
    trainer = pl.Trainer(accelerator="cpu", logger=False)
    callback, module = ConstraintCallback(method("static")), Module(Run(tmp_path, None))
    trainer._accelerator_connector.strategy = DDPStrategy()
    callback.setup(trainer, module, "fit")
    trainer._accelerator_connector.strategy = object.__new__(kind)
    with pytest.raises(InputError, match=f"cannot run under {kind.__name__}"):
        callback.setup(trainer, module, "fit")


def test_a_step_that_validation_shares_gives_the_plain_loss(tmp_path):
    class Shares(Module):
        def validation_step(self, batch, index):
            self.log("loss", self.training_step(batch, index))

    run = Run(tmp_path, None, size=24)
    module, trainer = Shares(run), pl.Trainer(accelerator="cpu", logger=False)
    (found,) = trainer.validate(module, torch.utils.data.DataLoader(module.examples, 24))
    assert found["loss"] == pytest.approx(run.model(run.x, run.labels)["loss"].item())


def test_a_classifier_whose_labels_are_in_another_order_is_refused(tmp_path):
    def fit(cls, labels):
        run = Run(tmp_path, dataclasses.replace(method("static"), labels=["O", "B", "I"]))
        run.model.pretrained = bert(cls, id2label=dict(enumerate(labels)))
        with_lightning(run)

    fit(transformers.BertForTokenClassification, "OBI")
    fit(transformers.BertModel, "BIO")  # An encoder's labels belong to a head that it lacks.
    with pytest.raises(InputError, match=r"number the labels as \['O', 'B', 'I'\]"):
        fit(transformers.BertForTokenClassification, "BIO")
