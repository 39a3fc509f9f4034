"""The command that tries a machine, or each node of a cluster."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from tune_constraints.cli._formats import printable

if TYPE_CHECKING:
    from tune_constraints.trial._checkup import Finding


def doctor(
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="A Ray cluster: HOST:PORT, or auto.")
    ] = None,
) -> None:
    """Check that this machine, or each node of a cluster, can train.

    It tries each GPU, and runs a tiny trial of each integration on each device. The exit status is
    1 if any check fails.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    if address and address != "local":
        from tune_constraints.sweep._ray._doctor import check_up_nodes

        failures = sum(_show(node, findings) for node, findings in check_up_nodes(address))
    else:
        from tune_constraints.trial._checkup import check_up

        failures = _show("This machine", check_up())
    if failures:
        typer.echo(f"{failures} {'check' if failures == 1 else 'checks'} failed.")
        raise typer.Exit(1)
    typer.echo("Ready to train.")


def _show(machine: str, findings: Iterable["Finding"]) -> int:
    """Print each finding as it comes, and count the failures."""
    typer.echo(printable(machine))
    failures = 0
    for finding in findings:
        failures += finding.failed
        mark = "FAILED" if finding.failed else "ok"
        typer.echo(printable(f"  {mark:<6}  {finding.device:<7}  {finding.text}"))
    return failures
