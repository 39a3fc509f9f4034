"""A projection takes two backward passes, also through a model that a warm-up has compiled."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# In a process of its own, since compiled code and the compiler's settings outlast a run.
SCRIPT = """
import json, sys
from functools import partial
from pathlib import Path
import torch
from torch import nn
from tests.adapters import runs

class Normed(runs.Network):
    "Compiled, a norm's backward pass writes over what its forward pass saved."

    def __init__(self):
        super().__init__()
        width = runs.X.shape[-1]
        self.layers = nn.Sequential(
            nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), self.layers
        )

def fit(integration, compiled):
    torch.manual_seed(0)
    runs.arguments = partial(runs.arguments, torch_compile=compiled)
    run = runs.Run(Path(sys.argv[1]), runs.method(integration, 2), model=Normed())
    return runs.with_transformers(run)

baseline = fit(None, True)  # It leaves code for one pass, in memory and on disk.
compiled, eager = (fit("proj_both", compiled) for compiled in (True, False))
print(json.dumps([float((compiled - other).abs().max()) for other in (eager, baseline)]))
"""


def test_a_projection_goes_on_after_a_compiled_warm_up(tmp_path):
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    printed = subprocess.check_output(command, env=os.environ | cache)
    from_eager, from_baseline = json.loads(printed.splitlines()[-1])
    assert from_eager < 1e-4
    assert from_baseline > 0.01
