"""The list of commands, and how their errors become exit statuses."""

import errno
import logging
import os
import sys
from typing import Annotated

import typer

from tune_constraints.cli import _analysis, _cache, _check, _doctor, _models, _status, _sweeps
from tune_constraints.cli._formats import WritingCommand
from tune_constraints.cli._steps import CommandsByStep
from tune_constraints.cli._streams import OutputError, guard_streams, say

app = typer.Typer(
    cls=CommandsByStep,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (_sweeps.run, _sweeps.train, _sweeps.prepare, _sweeps.presets, _status.status):
    app.command()(command)
app.command()(_check.check)
app.command()(_doctor.doctor)
app.command()(_cache.cache)
_analysis.register(app)
app.command(cls=WritingCommand)(_models.export)
app.command(cls=WritingCommand)(_models.evaluate)
app.command()(_models.predict)


def _show_version(asked: bool) -> None:
    if asked:
        import tune_constraints

        typer.echo(tune_constraints.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find the best way to train a model whose outputs must obey rules."""


class _Notes(logging.Handler):
    """Writes log records to whatever `sys.stderr` is now, as the live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


def main() -> None:
    """Exit status: 0 done; 1 not finished; 2 bad input; 130 interrupted."""
    logger = logging.getLogger("tune_constraints")
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)
    guard_streams()
    try:
        try:
            app(prog_name="tune-constraints")
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()  # Or a failure would come at the exit, as a traceback.
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        from tune_constraints.core import InputError, SweepError

        if lack := _lack_of_room(error):
            say(f"error: {lack}")
        elif isinstance(error, InputError | SweepError | OutputError):
            say(f"error: {error}")
        else:
            raise
        sys.exit(2 if isinstance(error, InputError) else 1)


def _lack_of_room(error: Exception) -> str | None:
    """A message for a full disk that was met where nothing expected it, as within a library."""
    if not isinstance(error, OSError):
        return None
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or "usable temporary dir" in str(error):
        where = f": {error.filename}" if error.filename else ""
        return (
            f"{error.strerror}{where}. Make room and run the same command again. TMPDIR moves "
            "temporary files, and TUNE_CONSTRAINTS_CACHE the cache."
        )
    return None
