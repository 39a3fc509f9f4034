import re

from typer.testing import CliRunner

from tests.internals import app


def test_help_lists_every_command_under_a_step():
    text = CliRunner().invoke(app, ["--help"]).output
    sections = re.findall(r"^(\w+):\n((?:  .*\n)+)", text.partition("Options:")[2], re.MULTILINE)
    steps = {step: re.findall(r"^  (\w+)", body, re.MULTILINE) for step, body in sections}
    assert list(steps) == ["Prepare", "Run", "Read", "Use"]
    commands = [each.name or each.callback.__name__ for each in app.registered_commands]
    assert sorted(name for names in steps.values() for name in names) == sorted(commands)
    assert "best" in steps["Read"]
    assert "predict" in steps["Use"]
