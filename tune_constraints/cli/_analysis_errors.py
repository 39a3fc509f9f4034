"""The command that lists items, with what a trial fixed and broke."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tune_constraints.cli._analysis_options import Beta, Condition, Formats, Output, parse_condition
from tune_constraints.cli._formats import Format, choose_format, emit, write_text

if TYPE_CHECKING:
    import pandas as pd

    from tune_constraints._records import TrialOutputs


class SplitName(StrEnum):
    validation = "validation"
    test = "test"


class Kind(StrEnum):
    fixed = "fixed"
    broken = "broken"
    wrong = "wrong"
    violating = "violating"


def errors(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.")],
    trial: Annotated[str | None, typer.Option(metavar="ID", help="Instead of the winner.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="ID", help="Instead of the baseline.")
    ] = None,
    split: Annotated[SplitName | None, typer.Option(help="By default test, if any.")] = None,
    only: Annotated[
        list[Kind] | None, typer.Option(help="Keep only such items; may be repeated.")
    ] = None,
    beta: Beta = None,
    condition: Condition = None,
    run_code: Annotated[
        bool,
        typer.Option("--run-code", help="If outputs were not stored, run the sweep's own Python."),
    ] = False,
    format: Formats = None,
    output: Output = None,
) -> None:
    """List the items, with what the rules fixed and broke."""
    from tune_constraints import _presentation, analysis

    chosen = choose_format(format, output)
    items = analysis.errors(
        folder,
        trial=trial,
        against=against,
        split=split.value if split else None,
        beta=beta,
        condition=parse_condition(condition or []),
        recompute=lambda sweep, trial: _recompute(sweep, trial, run_code),
    )
    if chosen is Format.table:
        write_text(_presentation.items_text(items, _only(items, only or list(Kind))), output)
        return
    kept = _only(items, only) if only else items
    emit(kept if chosen is Format.json else _presentation.with_text_cells(kept), chosen, output)


def _only(items: "pd.DataFrame", kinds: list[Kind]) -> "pd.DataFrame":
    kept = items["change"].isin([kind.value for kind in kinds])
    if Kind.wrong in kinds:
        kept |= ~items["correct"].fillna(True).astype(bool)
    if Kind.violating in kinds:
        kept |= items["violates"].map(bool)
    return items[kept]


def _recompute(sweep: Path, trial: str, run_code: bool) -> "TrialOutputs":
    from tune_constraints._store import SweepFolder, named_trial
    from tune_constraints.cli._display import Display
    from tune_constraints.core import InputError, LoadContext

    folder = SweepFolder(sweep)
    record = named_trial(folder, trial)
    task = folder.manifest().provenance_of(record).spec["task"]["name"]
    if ":" in task and not run_code:
        raise InputError(
            f"that would run the Python code of the sweep's task, {task}. If you trust the folder, "
            "add --run-code."
        )
    from tune_constraints.trial import outputs_from_weights

    with Display() as display:
        return outputs_from_weights(sweep, trial, context=LoadContext(progress=display.progress))
