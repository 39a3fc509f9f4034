"""The commands that take a sweep file."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tune_constraints._planning import Loaded, Plan

logger = logging.getLogger(__name__)

Spec = Annotated[
    str, typer.Argument(metavar="SPEC", help="A sweep file, a preset's name, or a sweep's folder.")
]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key to a YAML value."),
]


def run(
    spec: Spec,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The sweep's folder. [default: sweeps/NAME]")
    ] = None,
    settings: Sets = None,
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="A Ray cluster: HOST:PORT, or auto.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the cells and the trial count, and stop.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the folder's failed trials again.")
    ] = False,
    accept_changes: Annotated[
        bool,
        typer.Option(
            "--accept-changes", help="Continue although old and new trials may not compare."
        ),
    ] = False,
) -> None:
    """Run a sweep, or resume it."""
    from rich.console import Console

    from tune_constraints.cli._analysis_summary import print_summary
    from tune_constraints.cli._display import Display

    plan = _plan(spec, settings)
    from tune_constraints._search import check_resumable, sweep_folder

    folder = sweep_folder(plan, out)
    if dry_run:
        from tune_constraints.cli._dry_run import describe

        check_resumable(plan, folder, folder.trials() if folder.exists() else (), accept_changes)
        typer.echo(describe(plan.spec, plan.outline() or _load(plan).space))
        return
    from tune_constraints._ray import drive
    from tune_constraints.cli._watchdog import INTERRUPTED, exit_soon_after_a_signal

    try:
        with exit_soon_after_a_signal(), Display(plan.spec) as display:
            done = drive(
                plan,
                folder,
                address=address,
                retry_failed=retry_failed,
                accept_changes=accept_changes,
                observer=display,
            )
    except KeyboardInterrupt:
        logger.info(INTERRUPTED)
        raise
    print_summary(folder.path, Console())
    records = folder.trials()
    if failed := sum(record.status == "failed" for record in records):
        logger.warning(
            "%d trials failed. `status` shows why, and --retry-failed reruns them.", failed
        )
    if not done or not any(record.status == "completed" for record in records):
        raise typer.Exit(1)


def train(spec: Spec, settings: Sets = None) -> None:
    """Train one configuration in this process, without Ray: for debugging.

    It takes the first cell with a constraint loss, the first of each list and the middle of each
    range; choose others with --set. It prints one JSON line for each epoch.
    """
    import json

    import torch

    from tune_constraints._running import TrialRun
    from tune_constraints.core import SweepError
    from tune_constraints.training import Diverged

    plan = _plan(spec, settings)
    loaded = _load(plan)
    plan.untrained_metrics(loaded.data)  # It logs them.
    cell = next((c for c in loaded.space.cells if not c.is_baseline), loaded.space.cells[0])
    params = cell.params() | {
        key: domain.at(0 if domain.kind == "choice" else 0.5)
        for key, domain in loaded.space.domains[cell].items()
    }
    logger.info("Training %s", ", ".join(f"{key}={value}" for key, value in params.items()))
    torch.set_num_threads(plan.spec.resources.cpus)
    device = "cpu" if plan.spec.resources.gpus == 0 else None
    trial = TrialRun(plan.recipe, loaded.data, params, plan.spec.search.seed, device=device)
    for _ in range(plan.spec.train.epochs):
        try:
            report = trial.advance()
        except Diverged as error:
            raise SweepError(f"training diverged: {error}") from None
        line = {"epoch": report["epoch"], **report["metrics"]}
        line |= {f"test_{key}": value for key, value in report.get("test", {}).items()}
        typer.echo(json.dumps(line))


def prepare(spec: Spec, settings: Sets = None) -> None:
    """Download and encode now, so that `run` needs no network."""
    splits = _load(_plan(spec, settings)).data.splits
    sizes = (f"{name} {len(split):,}" for name, split in splits.items())
    typer.echo(f"Ready. Examples: {', '.join(sizes)}.")


def presets(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the presets, or print one to start from."""
    from tune_constraints import _spec

    if name is not None:
        typer.echo(_spec.preset(name).read_text(encoding="utf-8"), nl=False)
        return
    found = _spec.presets()
    for each, path in found.items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        typer.echo(f"{each:<{max(map(len, found))}}  {summary}")


def _plan(spec: str, settings: list[str] | None) -> "Plan":
    from tune_constraints._store import read_spec_or_folder

    file = read_spec_or_folder(spec, settings or ())
    # Imported after reading, so that a mistake in the file is reported without waiting for torch.
    from tune_constraints._planning import Plan

    return Plan(file)


def _load(plan: "Plan") -> "Loaded":
    from tune_constraints.cli._display import Display
    from tune_constraints.core import LoadContext

    with Display() as display:
        return plan.load(LoadContext(progress=display.progress))
