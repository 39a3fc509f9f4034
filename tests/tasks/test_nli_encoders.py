import json
import shutil

import pytest
import torch
import transformers

from tests.internals import as_tensors
from tests.tasks.nli_data import ENCODINGS, FILES, load, make_task, write_files
from tests.tasks.paper_cells import INTEGRATIONS
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.algorithms import Algorithm, Exhaustive, Soft
from tune_constraints.core import InputError, LoadContext, TrainOptions
from tune_constraints.data import NLI_LABELS
from tune_constraints.training import Trainer

TRAINED_WHOLE = ["finetuned-cross", "finetuned-siamese", "lstm-siamese"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its encoder has no dropout, so that runs can be compared."""
    folder = write_files(tmp_path_factory.mktemp("nli"))
    config = folder / "encoder" / "config.json"
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config.write_text(json.dumps(json.loads(config.read_text()) | quiet))
    return folder


@pytest.fixture(scope="module")
def loaded(folder):
    return {name: load(folder, **options) for name, options in ENCODINGS.items()}


def batch_of(task, split, shared, rows=slice(None)):
    arrays = {name: array[rows] for name, array in as_tensors(split.arrays).items()}
    return task.collate(arrays, as_tensors(shared))


@pytest.mark.parametrize("name", ENCODINGS)
def test_logits_do_not_depend_on_the_batch_or_on_other_slots(loaded, name):
    task, data = loaded[name]
    model = Trainer(task, data, device="cpu").model.eval()
    for split in data.splits.values():
        whole = task.forward(model, batch_of(task, split, data.shared))
        alone = task.forward(model, batch_of(task, split, data.shared, slice(1, 2)))
        torch.testing.assert_close(whole.logits[1:2], alone.logits, atol=1e-5, rtol=1e-4)
    batch = batch_of(task, data.splits["train"], data.shared)
    expected = task.loss(task.forward(model, batch), batch)
    torch.testing.assert_close(task.supervised_loss(model, batch), expected)


@pytest.mark.parametrize("integration", INTEGRATIONS)
@pytest.mark.parametrize("name", TRAINED_WHOLE)
def test_accumulation_gives_the_gradient_of_the_whole_batch(loaded, name, integration):
    def second_gradient(accumulate):
        algorithm = Algorithm(Soft(logic="product"), Exhaustive(), integration())
        options = TrainOptions(accumulate=accumulate, lr=1e-7)
        trainer = Trainer(*loaded[name], algorithm, options, device="cpu")
        trainer.train_epoch()
        trainer.train_epoch()
        return {k: p.grad for k, p in trainer.model.named_parameters() if p.grad is not None}

    whole = second_gradient(1)
    assert next(grad for key, grad in whole.items() if "embedding" in key).abs().max() > 0
    torch.testing.assert_close(second_gradient(5), whole, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("name", [*TRAINED_WHOLE, "lstm-cross"])
def test_two_stages_learn_the_labels(loaded, name):
    options = TrainOptions(epochs=14, warmup_epochs=12, warmup_lr=1e-2, lr=1e-4, batch_size=8)
    algorithm = Algorithm(Soft(), Exhaustive(), INTEGRATIONS[-1]())
    trainer = Trainer(*loaded[name], algorithm, options, device="cpu")
    logs = [trainer.train_epoch() for _ in range(options.epochs)]
    assert logs[-1]["train_loss"] < logs[0]["train_loss"] / 2


@pytest.mark.parametrize("name", TRAINED_WHOLE[:2])
def test_fine_tuning_needs_no_files_and_runs_in_bfloat16(tmp_path, name):
    task, data = load(write_files(tmp_path), **ENCODINGS[name])
    original = transformers.AutoModel.from_pretrained(tmp_path / "encoder").state_dict()
    shutil.rmtree(tmp_path)
    algorithm = Algorithm(Soft(), Exhaustive(), INTEGRATIONS[-1]())
    worker = type(task)(task.options)
    trainer = Trainer(worker, data, algorithm, TrainOptions(precision="bfloat16"), device="cpu")
    encoder = next(trainer.model.children())
    torch.testing.assert_close(encoder.state_dict(), original, atol=0, rtol=0)
    assert worker.mixed_precision
    assert trainer.train_epoch()["train_constraint_loss"] > 0


@pytest.mark.parametrize("name", ENCODINGS)
def test_new_inputs_are_read_as_the_test_split_was(loaded, folder, tmp_path, name):
    task, data = loaded[name]
    model = Trainer(task, data, device="cpu").model.eval()
    task.export(model, data.info, tmp_path)
    split, shared = task.read_inputs(folder / "test.jsonl", data.info, LoadContext(), tmp_path)
    found = task.forward(model, batch_of(task, split, shared)).logits
    expected = task.forward(model, batch_of(task, data.splits["test"], data.shared)).logits
    assert torch.equal(found, expected)
    described = task.describe(torch.tensor([[2, 0], [1, 0]]), {}, data.info)
    assert described == [{"label": "contradiction"}, {"label": "neutral"}]


@pytest.mark.parametrize("names", [None, ["CONTRADICTION", "ENTAILMENT", "NEUTRAL"]])
def test_plain_transformers_loads_a_fine_tuned_export(tmp_path, names):
    classifier = transformers.AutoModelForSequenceClassification
    encoder = write_files(tmp_path) / "encoder"
    if names:
        original = classifier.from_pretrained(encoder, id2label=dict(enumerate(names)))
        original.save_pretrained(encoder)
    task, data = load(tmp_path, finetune=True)
    model = Trainer(task, data, device="cpu").model.eval()
    task.export(model, data.info, tmp_path / "export")
    plain = classifier.from_pretrained(tmp_path / "export")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    pairs = [(pair["premise"], pair["hypothesis"]) for pair in FILES["test"]]
    logits = plain(**tokenizer(pairs, padding=True, return_tensors="pt")).logits
    ours = task.forward(model, batch_of(task, data.splits["test"], data.shared)).logits[:, 0]
    torch.testing.assert_close(logits[:, [plain.config.label2id[n] for n in NLI_LABELS]], ours)
    if names:
        assert plain.config.id2label[0] == "contradiction"
        assert torch.equal(plain.classifier.weight, original.classifier.weight)


def test_a_changed_frozen_encoder_is_refused(tmp_path):
    _, data = load(write_files(tmp_path))
    make_tiny_encoder(tmp_path / "encoder", seed=1)
    with pytest.raises(InputError, match="has changed since"):
        make_task(tmp_path).read_inputs(tmp_path / "test.jsonl", data.info, LoadContext(), tmp_path)


def test_the_lstm_knows_only_words_that_repeat_in_training(loaded):
    words = "a the no is outside man woman dog runs sleeps eats sings"
    assert set(loaded["lstm-siamese"][1].info["vocabulary"]) == set(words.split())
