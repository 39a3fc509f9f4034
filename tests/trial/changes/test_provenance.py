"""What counts as a change to a sweep, and what the folder remembers of one."""

import json
import shutil
import sys
from importlib import metadata

import pytest
import typer
from typer.testing import CliRunner

from tests.internals import SweepFolder
from tests.sweeps import TOY, sweep_in_process, trials
from tests.tasks import nli_data
from tests.trial.changes.own_task import as_first_release, small_spec, write_task
from tune_constraints import InputError, export_model, load_model, load_results
from tune_constraints.analysis import write_report
from tune_constraints.cli import _status

RULES_FROM_INFO = """
    def load(self, context):
        info = json.loads(Path({path!r}).read_text())
        return Data(**super().load(context).splits, info=info)

    def constraints(self, info):
        return [Rule("order", Is(info["label"], at=0))]
"""
INPUTS = [{"x": [a, b]} for a in (-2.0, 2.0) for b in (-2.0, 2.0)]


def task_with_rules_from_info(folder, label):
    (folder / "rules.json").write_text(json.dumps({"label": label}))
    return write_task(folder, RULES_FROM_INFO.format(path=str(folder / "rules.json")))


def status(folder):
    app = typer.Typer()
    app.command()(_status.status)
    return CliRunner().invoke(app, [str(folder)], catch_exceptions=False).output


def setup_id(folder):
    return load_results(folder)["setup"].iloc[0]


@pytest.mark.parametrize("first_release", [False, True])
def test_rules_that_come_through_info_may_not_change(tmp_path, first_release):
    out = tmp_path / "out"
    sweep_in_process(out, small_spec(task_with_rules_from_info(tmp_path, 0)))
    if first_release:
        as_first_release(out)
    before = (out / "manifest.json").read_bytes()
    changed = small_spec(task_with_rules_from_info(tmp_path, 1), trials=2)
    with pytest.raises(InputError, match=r"Data.info is different, in 'label'.*--accept-changes"):
        sweep_in_process(out, changed)
    assert (out / "manifest.json").read_bytes() == before
    sweep_in_process(tmp_path / "other", changed)
    assert setup_id(tmp_path / "other") != setup_id(out)


def test_an_accepted_change_is_recorded_and_each_trial_exports_with_its_own_rules(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, small_spec(task_with_rules_from_info(tmp_path, 0)))
    changed = task_with_rules_from_info(tmp_path, 1)
    sweep_in_process(out, small_spec(changed, trials=2), accept_changes=True)
    sweep_in_process(out, small_spec(changed, trials=3))
    for trial, label in enumerate([0, 1, 1]):
        rows = load_model(export_model(out, tmp_path / str(trial), trial=trial)).predict(INPUTS)
        assert [bool(r["violates"]) for r in rows] == [r["labels"][0] != label for r in rows]
    manifest = SweepFolder(out).manifest()
    (note,) = manifest.notes()
    assert "Changes were accepted" in note
    assert "Data.info is different" in note
    assert note in status(out)
    assert "Changes were accepted" in write_report(out, output=tmp_path / "r.html").read_text()
    sweep_in_process(tmp_path / "clean", small_spec(changed))
    assert setup_id(tmp_path / "clean") == setup_id(out) != setup_id(f"{out}@1")


def test_after_an_accepted_change_nothing_goes_on_from_older_training(tmp_path):
    train = {"epochs": 3, "warmup_epochs": 1, "warmup_lr": 0.1}
    sweep_in_process(tmp_path / "out", small_spec(TOY, train=train), epochs=2)
    changed = small_spec({"name": TOY, "size": 32}, train=train)
    (record,) = sweep_in_process(tmp_path / "out", changed, accept_changes=True)
    assert [metrics["items"] for metrics in record.history] == [32] * 3


@pytest.mark.parametrize(
    "constraint",
    [
        "Rule('order', Is(1, at=0) >> Is(n, at=1))",
        "Rule('order', Is(1, at=EACH) >> ~Is(0, at=EACH + 2 * n - 1))",
        "Program('order', lambda batch, labels: (labels[..., 0] == n).float())",
        "Program('order', lambda b, y, t=torch.tensor([n, 1]): (y == t).all(-1).float())",
        "Program('order', [lambda b, y: y[..., 0] * 1.0, lambda b, y: y[..., 1] * 1.0][n])",
        "Rule('order', Is(1, at=0), degree=lambda batch, labels, n=n: labels[..., 0] + n)",
    ],
)
def test_the_rules_themselves_are_compared_wherever_they_come_from(tmp_path, constraint):
    body = f"""
    def constraints(self, info):
        n = int(Path({str(tmp_path / "n")!r}).read_text())
        return [{constraint}]"""
    task = write_task(tmp_path, body)
    (tmp_path / "n").write_text("0")
    sweep_in_process(tmp_path / "out", small_spec(task))
    (tmp_path / "n").write_text("1")
    with pytest.raises(InputError, match="the constraints are different, in 'order'"):
        sweep_in_process(tmp_path / "out", small_spec(task, trials=2))
    (tmp_path / "n").write_text("0")
    write_task(tmp_path, body.replace(", ", ",  # Spread out.\n    "))
    assert len(sweep_in_process(tmp_path / "out", small_spec(task, trials=2))) == 2


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs a package whose task takes its rule's label and its width from a helper module."""
    package = tmp_path / "site" / "installed_task"
    package.mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from installed_task.helper import LABEL")
    body = """
    def constraints(self, info):
        from . import middle
        return [Rule("order", Is(middle.LABEL, at=0))]"""
    write_task(package, body, "task.py")

    def forget():
        for name in [name for name in sys.modules if name.startswith("installed_task")]:
            del sys.modules[name]

    def install(helper):
        (package / "helper.py").write_text(helper)
        (package / "unused.py").write_text(f"LENGTH = {len(helper)}")
        forget()
        return "installed_task.task:Mine"

    yield install
    forget()


def test_a_helper_module_of_an_installed_task_may_not_change(tmp_path, installed, caplog):
    out = tmp_path / "out"
    sweep_in_process(out, small_spec(installed("LABEL = 0")))
    sweep_in_process(out, small_spec(installed("LABEL = 0  # The first."), trials=2))
    export_model(out, tmp_path / "model", trial=0)
    with pytest.raises(InputError, match=r"the code in installed_task\.helper has changed"):
        sweep_in_process(out, small_spec(installed("LABEL = 1"), trials=3))
    with pytest.raises(InputError, match="and with it the constraints"):
        export_model(out, tmp_path / "again", trial=0)
    load_model(tmp_path / "model")
    assert "installed_task.helper has changed since the export" in caplog.text


@pytest.mark.parametrize("first_release", [False, True])
def test_comments_formatting_and_docstrings_are_no_change(tmp_path, first_release):
    out, task = tmp_path / "out", task_with_rules_from_info(tmp_path, 0)
    sweep_in_process(out, small_spec(task))
    if first_release:
        as_first_release(out)
    text = (tmp_path / "mine.py").read_text().replace("Two labels", "A pair of labels")
    text = text.replace('"order"', "(\n'order'\n)").replace("(Toy):", '(Toy):\n    """Mine."""')
    (tmp_path / "mine.py").write_text(f"# A comment.\n{text}")
    sweep_in_process(tmp_path / "fresh", small_spec(task))
    assert setup_id(tmp_path / "fresh") == setup_id(out)
    assert len(sweep_in_process(out, small_spec(task, trials=2))) == 2
    assert SweepFolder(out).manifest().notes() == []
    assert not SweepFolder(out).manifest().accepted


def test_a_fingerprint_of_code_is_the_same_in_every_python():
    from tests.internals import code_fingerprint

    text = "class A(B):\n def f(self, x=1, *y):\n  return f'{x!r:>{y}} é', [z for z in y if z]"
    assert code_fingerprint(text) == "1c4e90e40880"
    assert code_fingerprint(text.replace("x=1", "x=1.0")) != code_fingerprint(text)


def test_pinning_the_commit_that_was_used_is_no_change(tmp_path, monkeypatch):
    import huggingface_hub

    nli_data.write_files(tmp_path)
    used, other, cached = "a" * 40, "b" * 40, tmp_path / "hub" / "models--someone--tiny"
    for commit in (used, other):
        shutil.copytree(tmp_path / "encoder", cached / "snapshots" / commit)
        (absent := cached / ".no_exist" / commit).mkdir(parents=True)
        for name in ("special_tokens_map", "added_tokens", "adapter_config"):
            (absent / f"{name}.json").touch()
        for name in ("chat_template.jinja", "vocab.txt"):
            (absent / name).touch()
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(used)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    data = {name: str(tmp_path / f"{name}.jsonl") for name in ("train", "validation")}
    task = {"name": "nli", "encoder": "someone/tiny", "data": data}
    task |= nli_data.ENCODINGS["frozen-siamese"]
    sweep_in_process(tmp_path / "out", small_spec(task))
    assert len(sweep_in_process(tmp_path / "out", small_spec(task | {"revision": used}, 2))) == 2
    with pytest.raises(InputError, match=f"commit was {used} and is now {other}"):
        sweep_in_process(tmp_path / "out", small_spec(task | {"revision": other}, 3))


def test_a_new_objective_or_library_version_is_said_and_the_old_one_kept(
    tmp_path, caplog, monkeypatch
):
    sweep_in_process(tmp_path, small_spec(TOY))
    version, torch_version = metadata.version, metadata.version("torch")
    monkeypatch.setattr(metadata, "version", lambda n: "99" if n == "torch" else version(n))
    records = sweep_in_process(tmp_path, small_spec(TOY, trials=2, objective={"beta": 3}))
    for said in (caplog.text, status(tmp_path)):
        assert "from H-beta at beta = 1 to H-beta at beta = 3" in said
        assert f"torch from {torch_version} to 99" in said
    measured = [SweepFolder(tmp_path).manifest().provenance_of(record) for record in records]
    assert [each.objective.beta for each in measured] == [1, 3]
    assert [each.versions["torch"] for each in measured] == [torch_version, "99"]


def test_running_again_unchanged_adds_nothing_to_the_history(tmp_path):
    for _ in range(2):
        sweep_in_process(tmp_path, small_spec(TOY))
    assert SweepFolder(tmp_path).manifest().earlier == []


def test_the_tune_pieces_refuse_and_accept_changes_alike(tmp_path):
    from tune_constraints.sweep import TunePieces

    out = tmp_path / "out"
    sweep_in_process(out, small_spec(task_with_rules_from_info(tmp_path, 0)))
    changed = small_spec(task_with_rules_from_info(tmp_path, 1))
    with pytest.raises(InputError, match=r"Data\.info"):
        TunePieces(changed, out=out)
    callback = TunePieces(changed, out=out, accept_changes=True).ledger_callback()
    callback.setup()
    callback.on_experiment_end([])
    assert SweepFolder(out).manifest().provenance_of(trials(out)[0]).info == {"label": 0}
    assert "Changes were accepted" in status(out)


def test_folders_that_differ_only_in_their_rules_are_ranked_apart(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(
        "import os\n"
        "from tests.toy import Toy\n"
        "from tune_constraints.constraints import Is, Rule\n"
        "class Task(Toy):\n"
        "    def constraints(self, info):\n"
        "        return [Rule('first', Is(int(os.environ['LABEL'])))]\n"
    )
    for label in "01":
        monkeypatch.setenv("LABEL", label)
        sweep_in_process(tmp_path / label, small_spec(f"{tmp_path / 'own.py'}:Task"))
    assert load_results(tmp_path / "0", tmp_path / "1")["setup"].nunique() == 2
