import json
import re

import pytest

from tests.examples.outside import ROOT, copy_example, python
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.constraints import parse_rule
from tune_constraints.core import InputError

PAGE = (ROOT / "docs/tasks.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "groups"),
    [
        ("classification", {"hierarchy", "one_shelf", "rules"}),
        ("tagging", {"bio", "one_dish_at_a_time"}),
    ],
)
def test_the_example_trains_from_outside_the_checkout(tmp_path, example, groups):
    copy_example(example, tmp_path)
    make_tiny_encoder(tmp_path / "tiny", layers=3, max_length=128)
    arguments = ["train", "sweep.yaml", "--set", "task.encoder=tiny"]
    output = python(tmp_path, "-m", "tune_constraints", *arguments)
    first, *_, last = map(json.loads, output.splitlines())
    assert last["train_loss"] < first["train_loss"]
    assert {key.removeprefix("rho_") for key in last if key.startswith("rho_")} == groups


def test_the_manuals_python_runs_and_its_error_is_the_real_one():
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(code, {})
    with pytest.raises(InputError) as caught:
        parse_rule("scifi -> ficton", ["scifi", "fiction"])
    assert f"task.rules.0: {caught.value}\n```" in PAGE
