"""Commands whose output fills up or loses its terminal."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps import COMMAND

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
]
SWEEP = Path(__file__).parents[1] / "fixtures" / "sweep-v1"


def run(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=stderr, text=True, check=False)


@pytest.mark.parametrize("arguments", [["--help"], ["results", SWEEP, "--format", "csv"]])
def test_a_full_output_is_one_line(arguments):
    with Path("/dev/full").open("w") as full:
        done = run(*arguments, stdout=full)
    assert done.stderr == "error: cannot write to standard output: No space left on device\n"
    assert done.returncode == 1


def test_notes_that_cannot_be_written_change_no_status(tmp_path):
    with Path("/dev/full").open("w") as full:
        assert run("status", tmp_path, stderr=full).returncode == 2


def test_a_closed_terminal_is_no_error():
    window, terminal = pty.openpty()
    os.close(window)
    done = run("--help", stdout=terminal)
    os.close(terminal)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_reader_that_has_left_gets_no_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = run("--help", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


def test_a_full_disk_that_no_command_expected_is_a_message():
    program = (
        "from tune_constraints.cli import _app\n"
        "_app.app = lambda **options: open('/dev/full', 'wb', 0).write(b'x')\n"
        "_app.main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.startswith("error: No space left on device. Make room")
    assert done.returncode == 1
