"""No command or function writes over an input, or over a sweep's or an export's own files."""

import json
import os
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from typer.main import get_command

from tests.cli.test_commands import cli  # noqa: F401
from tests.internals import app
from tests.sweeps import sweep_in_process, write_spec
from tune_constraints import InputError, export_model, run_sweep
from tune_constraints.analysis import export_study, save_figures, write_report

REFUSED = "will not write to"
TASK = """
from tests.toy import Toy
from tune_constraints.core import InputPath
import outputs_helper

class Mine(Toy):
    class Options(Toy.Options):
        table: InputPath
        images: InputPath
        root: InputPath

    def export(self, model, info, folder):
        (folder / "labels.csv").write_text("low,high")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a sweep file, its code and data, its sweep, an ablation and an export."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "images").mkdir()
    for name in ("train.csv", "images/pareto.png", "outputs_helper.py"):
        (folder / name).write_text("pass")
    (folder / "mine.py").write_text(TASK)
    (folder / "keep.jsonl").write_text('{"x": [0.5, 1.0], "y": [1, 1]}\n')
    shutil.copy(folder / "keep.jsonl", folder / "more.jsonl")
    spec = {
        "task": {"name": "mine.py:Mine", "table": "train.csv", "images": "images", "root": "."},
        "space": {"loss": ["none", "soft"], "exploration": "top1", "integration": "static"},
        "search": {"algorithm": "random", "trials": 2},
        "train": {"epochs": 1},
    }
    sweep_in_process(folder / "ab", write_spec(folder, spec | {"ablate": {"task.size": [8, 9]}}))
    sweep_in_process(folder / "out", write_spec(folder, spec))
    export_model(folder / "out", folder / "model")
    return folder


@pytest.fixture
def run(cli, project, monkeypatch):  # noqa: F811
    """Runs a command in the project, and checks that it changed no file that was there."""
    monkeypatch.chdir(project)
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    def run(command, refused=True):
        shown = cli(*command.split(), expect=2 if refused else 0)
        assert (REFUSED in shown.err) is refused, shown.err

    yield run
    damaged = [path for path, content in before.items() if path.read_bytes() != content]
    for path in damaged:
        path.write_bytes(before[path])
    assert not damaged


WRITERS = [
    name
    for name, command in get_command(app).commands.items()
    if any("-o" in parameter.opts for parameter in command.params)
]


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_with_an_output_refuses_the_sweeps_data(run, name):
    run(f"{name} {'model keep.jsonl' if name == 'evaluate' else 'out'} -o train.csv")


def test_no_file_of_a_sweep_or_an_export_is_replaced_even_by_a_command_on_another(run):
    files = [p for name in ("out", "ab", "model") for p in Path(name).rglob("*") if p.is_file()]
    assert {"manifest.json", "ledger.jsonl", "labels.csv"} <= {path.name for path in files}
    for path in files:
        run(f"results {'ab' if path.parts[0] == 'out' else 'out'} --format csv -o {path}")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate model keep.jsonl --format csv -o keep.jsonl",
        "evaluate model keep.jsonl --unlabelled more.jsonl --format csv -o ./out/../more.jsonl",
        "results out -o out/progress.json",
        "results out -o out/checkpoints/new.csv",
        "results ab -o ab/c1/items/deeper/new.csv",
        "results ab -o train.csv",
        "results out@1 -o train.csv",
        "results out --format csv -o mine.py",
        "results out --format csv -o outputs_helper.py",
        "best out -o sweep.yaml",
        "best ab --query task.size==8 -o sweep.yaml",
        "figures out -o images",
        "figures out -o out/items",
        "export out -o out/checkpoints/model",
        "run sweep.yaml --dry-run --out out/checkpoints",
    ],
)
def test_what_is_refused(run, command):
    run(command)


def test_a_sweep_file_in_json_is_told_from_results_of_the_same_name(run, project, tmp_path):
    for _ in range(2):
        run(f"results out -o {tmp_path}/sweep.json", refused=False)
    (tmp_path / "sweep.json").write_text(json.dumps({"task": {"name": "mine.py:Mine"}}))
    run(f"results out -o {tmp_path}/sweep.json")


def test_links_and_other_spellings(run, project, tmp_path, monkeypatch):
    run(f"results out -o {tmp_path}/table.csv", refused=False)
    (tmp_path / "soft.json").symlink_to(project / "out/manifest.json")
    (tmp_path / "folder").symlink_to(project / "out/checkpoints")
    os.link(tmp_path / "table.csv", tmp_path / "hard.csv")
    monkeypatch.setenv("HOME", str(tmp_path))
    for output in ("soft.json", "folder/new.csv", "hard.csv", "table.csv"):
        run(f"top {tmp_path}/table.csv -o ~/{output}")


def test_checkpoints_that_lie_on_another_disk(run, project, tmp_path):
    copy = shutil.copytree(project / "out", tmp_path / "copy")
    (copy / "checkpoints").rename(tmp_path / "disk")
    (copy / "checkpoints").symlink_to(tmp_path / "disk")
    run(f"results {copy} --format csv -o {next((tmp_path / 'disk').iterdir())}")
    run(f"results out -o {copy}/checkpoints/new.csv")


def test_an_export_that_does_not_list_its_files(run, project, tmp_path):
    copy = shutil.copytree(project / "model", tmp_path / "copy")
    description = json.loads((copy / "export.json").read_text())
    description.pop("files", None)
    (copy / "export.json").write_text(json.dumps(description))
    run(f"evaluate {copy} keep.jsonl -o {copy}/labels.csv")
    run(f"evaluate {copy} keep.jsonl -o {copy}/scores.csv", refused=False)


@pytest.mark.parametrize(
    "command",
    [
        "results out -o out/results.csv",
        "results ab -o ab/c0/results.json",
        "results out -o manifest.json",
        "results out -o items/new.csv",
        "best out -o out/sweep.yaml",
        "evaluate model keep.jsonl -o model/scores.json",
    ],
)
def test_an_output_can_be_written_and_written_again(run, command):
    output = Path(command.split()[-1])
    run(command, refused=False)
    output.write_text(output.read_text() + "# Stale.")
    run(command, refused=False)
    assert "Stale" not in output.read_text()
    output.unlink()


def test_the_functions_refuse_the_same(run, tmp_path):
    run(f"results out -o {tmp_path}/table.csv", refused=False)
    (tmp_path / "pareto.png").symlink_to(Path("out/ledger.jsonl").absolute())
    for write in (
        lambda: write_report(tmp_path / "table.csv", output=tmp_path / "table.csv"),
        lambda: write_report("out", output="train.csv"),
        lambda: export_study("out", output="out/items/study.db"),
        lambda: save_figures({"pareto": Figure()}, tmp_path),
        lambda: export_model("out", "ab/c0/items/model"),
    ):
        with pytest.raises(InputError, match=REFUSED):
            write()


def test_a_new_sweep_leaves_a_users_file_that_has_one_of_its_names(project, tmp_path):
    (tmp_path / "progress.json").write_text("mine")
    with pytest.raises(InputError, match=r"has a progress\.json"):
        run_sweep(project / "sweep.yaml", out=tmp_path)
    assert (tmp_path / "progress.json").read_text() == "mine"
