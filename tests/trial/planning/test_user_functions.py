import pickle
import shutil

import pytest

from tests.internals import Plan, comparable_settings, read_spec
from tests.sweeps import write_spec
from tune_constraints import InputError

TASK = """
from tests.toy import Toy
from tune_constraints.core import UserFunction

class Mine(Toy):
    class Options(Toy.Options):
        checks: list[UserFunction]
"""
CHECKS = "from limits import MOST\n\ndef is_short(text):\n    return len(text) <= MOST\n"


def plan(home, reference, most=2):
    (home / "code").mkdir(parents=True, exist_ok=True)
    (home / "task.py").write_text(TASK)
    (home / "code" / "checks.py").write_text(CHECKS)
    (home / "code" / "limits.py").write_text(f"MOST = {most}")
    task = {"name": "task.py:Mine", "checks": [reference]}
    return Plan(read_spec(write_spec(home, {"task": task})))


def test_a_function_reaches_a_process_that_lacks_its_file(tmp_path):
    sent = pickle.dumps(plan(tmp_path / "home", "code/checks.py:is_short").recipe)
    shutil.rmtree(tmp_path / "home")
    (check,) = pickle.loads(sent).task({}).options.checks
    assert [check("ab"), check("abc")] == [True, False]


def test_a_function_counts_by_its_code_and_not_by_its_folder(tmp_path):
    def settings(name, most):
        reference = f"{tmp_path / name}/code/checks.py:is_short"
        return comparable_settings(plan(tmp_path / name, reference, most))

    assert settings("a", 2) == settings("b", 2) != settings("c", 3)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("code/checks.py:is_shrt", "Did you mean 'is_short'"),
        ("code/checks.py:MOST", "unknown function 'MOST'"),
        ("checks.py:is_short", "no such file"),
    ],
)
def test_a_missing_function_is_named(tmp_path, reference, message):
    with pytest.raises(InputError, match=rf"task\.checks\.0: .*{message}"):
        plan(tmp_path, reference)
