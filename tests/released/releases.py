"""Where each release's fixtures lie."""

from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(path for path in FIXTURES.glob("[0-9]*") if path.is_dir())
assert RELEASES, f"{FIXTURES} holds no release"
