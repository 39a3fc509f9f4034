"""The arguments that the commands which read results share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tune_constraints.cli._formats import Format

Sources = Annotated[
    list[Path],
    typer.Argument(metavar="SOURCE", help="Sweep folders, or CSV or Parquet results tables."),
]
Beta = Annotated[
    float | None,
    typer.Option(metavar="B", help="Rank by H-beta at this beta, not by the sweep's objective."),
]
Query = Annotated[
    str | None,
    typer.Option(metavar="EXPR", help="Keep only these trials: \"loss == 'soft' and lr < 0.01\"."),
]
Formats = Annotated[
    Format | None, typer.Option("--format", help="By default a table, or what -o's name implies.")
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", help="Write this file, not standard output.")
]
Axis = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="An axis, a setting or an ablated key; by default the three axes."
    ),
]
Condition = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME|KEY=VALUE", help="With `ablate`: c2, say, or task.rules=li."),
]
K = Annotated[int, typer.Option("-k", metavar="K", help="How many of a value's cells to average.")]


def parse_condition(words: list[str]) -> str | dict[str, Any]:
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
