"""The commands that write and run exported models."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="A new folder.")],
    trial: Annotated[str | None, typer.Option(metavar="ID", help="Instead of the best.")] = None,
    beta: Annotated[float | None, typer.Option(metavar="B", help="Choose at this beta.")] = None,
    condition: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|KEY=VALUE", help="With `ablate`: c2, say, or task.rules=li."),
    ] = None,
) -> None:
    """Write the best trial's model to a folder."""
    from tune_constraints.trial import export_model

    export_model(folder, output, trial=trial, beta=beta, condition=_condition(condition or []))


def _condition(words: list[str]) -> str | dict[str, Any]:
    from tune_constraints._spec import parse_yaml
    from tune_constraints.core import InputError

    if len(words) == 1 and "=" not in words[0]:
        return words[0]
    values = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"--condition takes one name, or KEY=VALUE each time, found {word!r}")
        values[key.strip()] = parse_yaml(text, f"--condition {key}")
    return values


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that export wrote.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Inputs, as the task reads them.")],
    enforce: Annotated[
        bool, typer.Option("--enforce", help="Give the most probable output that obeys the rules.")
    ] = False,
) -> None:
    """Run an exported model: one JSON line for each input."""
    from tune_constraints.cli._display import Display
    from tune_constraints.core import LoadContext
    from tune_constraints.trial import load_model

    with Display() as display:
        context = LoadContext(progress=display.progress)
        rows = load_model(model).predict(file, enforce=enforce, context=context)
    typer.echo("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
