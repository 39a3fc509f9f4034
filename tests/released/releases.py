"""Where each release's fixtures lie, and how their stored figures are compared."""

import json
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(path for path in FIXTURES.glob("[0-9]*") if path.is_dir())
assert RELEASES, f"{FIXTURES} holds no release"


def assert_figures(stored, found):
    """`found` has every column and value of the `stored` table."""
    expected = pd.DataFrame(**stored)
    found = json.loads(found[expected.columns].to_json(orient="split", double_precision=15))
    found = pd.DataFrame(found["data"], columns=expected.columns)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12, atol=1e-14)
