"""Which edits count as changes to training: those that show when old and new code both run."""

import sys

import pytest

from tests.sweeps import sweep_in_process
from tests.tiny_writers import save_writer, word_task
from tests.trial.changes.own_task import small_spec, write_task
from tune_constraints import InputError

MINE = """
    def forward(self, model, batch):
        return super().forward(model, batch | {"x": helper.scaled(batch["x"])})

    def loss(self, output, batch):
        loss = super().loss(output, batch)
        if loss > 100:
            return loss / 2
        return loss

    def performance(self, predictions):
        return helper.discounted(super().performance(predictions))


from tune_constraints.algorithms import GradientIntegration


class Mixed(GradientIntegration):
    name = "mixed"

    def combine(self, supervised, constraint):
        return supervised + 0.5 * constraint
"""
HELPER = """
FACTOR = 1.0

def scaled(x):
    return FACTOR * x

def discounted(value):
    return 0.5 * value
"""
MEND = "helper.py", "0.5 * value", "value"


def edit(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))


@pytest.fixture(params=["files", "installed"])
def swept(request, tmp_path, monkeypatch):
    """The folder of the user's code, and a function that rescores its finished sweep."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folder, where, importing = tmp_path, f"{tmp_path}/mine.py", "import helper"
    if request.param == "installed":
        folder, where = tmp_path / "site" / "edited_task", "edited_task.mine"
        importing = "from edited_task import helper"
        folder.mkdir(parents=True)
        (folder / "__init__.py").touch()
        monkeypatch.syspath_prepend(folder.parent)
    write_task(folder, f"{MINE}\n{importing}")
    (folder / "helper.py").write_text(HELPER)
    spec = small_spec(f"{where}:Mine", 1, f"{where}:Mixed")

    def run(**flags):
        for name in [name for name in sys.modules if name.startswith("edited_task")]:
            del sys.modules[name]
        return sweep_in_process(tmp_path / "out", spec, **flags)[0].validation["performance"]

    assert run() <= 0.5
    return folder, lambda: run(rescore=True)


@pytest.mark.parametrize(
    "change",
    [
        ("mine.py", "0.5 * constraint", "0.6 * constraint"),
        ("helper.py", "FACTOR * x", "FACTOR * x.tanh()"),
        ("helper.py", "FACTOR = 1.0", "FACTOR = 1.01"),
        ("mine.py", "loss / 2", "loss / 3"),
        ("mine.py", "loss > 100", "loss > 50"),
    ],
    ids=["combine", "helper", "constant", "rare branch", "its condition"],
)
def test_rescoring_refuses_an_edit_that_changes_training(swept, change):
    folder, rescore = swept
    edit(folder, *MEND)
    edit(folder, *change)
    with pytest.raises(InputError, match=r"would not compare with: .*training"):
        rescore()


def test_rescoring_takes_a_mended_metric_beside_a_rewrite_that_trains_alike(swept):
    folder, rescore = swept
    before = rescore()
    edit(folder, *MEND)
    edit(folder, "helper.py", "FACTOR * x", "x * FACTOR")
    edit(folder, "mine.py", "super().forward(model,", "Toy.forward(self, model,")
    assert rescore() == 2 * before > 0


CHECKS = """
from pathlib import Path

def is_short(row, text):
    banned = Path({banned!r}).read_text().split()
    return len(text.split()) < 50 and not set(text.split()) & set(banned)

def length(texts, references, rows):
    return min(1.0, len(texts[0]) / 100)
"""


@pytest.fixture
def generation(tmp_path):
    (tmp_path / "banned.txt").write_text("never")
    (tmp_path / "checks.py").write_text(CHECKS.format(banned=str(tmp_path / "banned.txt")))
    task = word_task(str(save_writer("gpt2", tmp_path / "model")), tmp_path)
    task |= {"rules": [{"function": f"{tmp_path}/checks.py:is_short"}]}
    spec = small_spec(task | {"metric": f"{tmp_path}/checks.py:length"})
    sweep_in_process(tmp_path / "out", spec)
    return lambda **flags: sweep_in_process(tmp_path / "out", spec, **flags)


def test_a_generation_rules_function_may_not_change_although_its_metric_may(generation, tmp_path):
    edit(tmp_path, "checks.py", "/ 100", "/ 200")
    generation(rescore=True)
    edit(tmp_path, "checks.py", "< 50", "< 49")  # No text of the first steps is so long.
    with pytest.raises(InputError, match="training uses `is_short`"):
        generation(rescore=True)


def test_nor_may_a_file_that_it_reads(generation, tmp_path):
    (tmp_path / "banned.txt").write_text("never ever")
    with pytest.raises(InputError, match=r"the file banned\.txt, which the code reads"):
        generation()
    with pytest.raises(InputError, match=r"training reads banned\.txt"):
        generation(rescore=True)
    (tmp_path / "banned.txt").write_text("never")
    generation()


@pytest.mark.parametrize(
    "reading",
    [
        "int(Path({file!r}).read_text().split()[-1])",
        "__import__('runpy').run_path({file!r})['label']",
    ],
    ids=["opened", "run"],
)
def test_a_file_that_a_program_reads_as_it_runs_may_not_change(tmp_path, reading):
    file = tmp_path / ("label.txt" if "read_text" in reading else "label.py")
    body = f"""
    def constraints(self, info):
        label = lambda: {reading.format(file=str(file))}
        return [Program("first", lambda batch, y: (y[..., 0] == label()) * 1.0)]"""
    spec = small_spec(write_task(tmp_path, body))
    file.write_text("label = 0")
    sweep_in_process(tmp_path / "out", spec)
    file.write_text("label = 1")
    with pytest.raises(InputError, match=f"the file {file.name}, which the code reads"):
        sweep_in_process(tmp_path / "out", spec)


def test_nor_may_a_file_whose_path_is_an_example(tmp_path):
    body = f"""
    def load(self, context):
        data = super().load(context)
        train = data.splits["train"].arrays
        paths = [f"{tmp_path}/{{row}}.txt" for row in range(len(train["y"]))]
        return Data(**data.splits | {{"train": dict(train, picture=paths)}})"""
    for row in range(64):
        (tmp_path / f"{row}.txt").write_text("a cat")
    spec = small_spec(write_task(tmp_path, body))
    sweep_in_process(tmp_path / "out", spec)
    sweep_in_process(tmp_path / "out", spec)
    (tmp_path / "63.txt").write_text("a dog")
    with pytest.raises(InputError, match="files that the train examples name are different"):
        sweep_in_process(tmp_path / "out", spec)
