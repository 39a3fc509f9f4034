"""Each release's sweeps and exports, of every kind of task, open, extend and predict the same."""

import json
import shutil

import pytest
import yaml

from tests.released.releases import RELEASES, assert_figures
from tests.sweeps import sweep_in_process
from tune_constraints import InputError, export_model, load_model, load_results

MADE_IN = "/tmp/fixtures"
# A sweep whose trials a later correction would have changed extends only if the user accepts that.
CORRECTED = {("0.1.0", "srl-bilstm"): "bilstm-gate"}
STORED = [
    pytest.param((release, file.stem), id=f"{release.name}-{file.stem}")
    for release in RELEASES
    for file in sorted(release.glob("*.yaml"))
]


class Stored:
    """One sweep and its export, in a copy of their release's fixtures."""

    def __init__(self, root, name, correction):
        self.correction = correction
        self.root, self.file = root, root / f"{name}.yaml"
        self.sweep, self.export = root / "sweeps" / name, root / "exports" / name
        self.expected = json.loads((root / "expected" / f"{name}.json").read_text())
        self.trial = json.loads((self.export / "export.json").read_text())["trial"]

    def relocate(self, file):
        """Make the paths in a stored file point into this copy."""
        text = file.read_text()
        file.write_text(text.replace(MADE_IN, json.dumps(str(self.root))[1:-1]))

    def assert_figures(self, table, found):
        assert_figures(self.expected[table], found)

    def assert_predictions(self, export):
        model, inputs = load_model(export, device="cpu"), self.root / self.expected["inputs"]
        for key, enforce in [("predictions", False), ("enforced", True)]:
            if (expected := self.expected[key]) is not None:
                rows = zip(model.predict(inputs, enforce=enforce), expected, strict=True)
                assert [{name: row[name] for name in old} for row, old in rows] == expected


@pytest.fixture(params=STORED)
def stored(request, tmp_path):
    release, name = request.param
    root = shutil.copytree(release, tmp_path / "copy", ignore=shutil.ignore_patterns("sweeps"))
    shutil.copytree(release / "sweeps" / name, root / "sweeps" / name)
    return Stored(root, name, CORRECTED.get((release.name, name)))


def test_the_sweep_opens_with_its_figures(stored):
    stored.assert_figures("results", load_results(stored.sweep))
    stored.assert_figures("history", load_results(stored.sweep, history=True))


def test_the_export_predicts_the_same(stored):
    stored.relocate(stored.export / "export.json")
    stored.assert_predictions(stored.export)


def test_the_sweep_exports_the_same_model(stored, tmp_path):
    stored.relocate(stored.sweep / "manifest.json")
    stored.assert_predictions(export_model(stored.sweep, tmp_path / "model", trial=stored.trial))


def test_the_sweep_extends_where_it_has_been_moved_to(stored, tmp_path):
    spec = yaml.safe_load(stored.file.read_text())
    spec["search"]["trials"] += 1
    stored.file.write_text(yaml.safe_dump(spec, sort_keys=False))
    weights = {path: path.read_bytes() for path in (stored.sweep / "checkpoints").iterdir()}
    count = len(stored.expected["results"]["data"])

    if stored.correction:
        with pytest.raises(InputError, match=stored.correction):
            sweep_in_process(stored.sweep, stored.file)
    sweep_in_process(stored.sweep, stored.file, accept_changes=bool(stored.correction))

    results = load_results(stored.sweep)
    if stored.correction:  # The search began again, and the old trials are not ranked with it.
        results = results.sort_values("trial", ignore_index=True)
        assert results["superseded"].tolist() == [True] * count + [False] * (len(results) - count)
        spec["search"]["trials"] += count
    stored.assert_figures("results", results[:count])
    assert {path: path.read_bytes() for path in weights} == weights
    assert (results["stage"] == "search").sum() == spec["search"]["trials"]
    assert set(results["status"][count:]) <= {"completed", "pruned"}
    # A new trial records whatever all the old ones of its status do.
    for status, new in results[count:].groupby("status"):
        old = results[:count].query(f"status == '{status}'")
        recorded = [name for name in old.dropna(axis="columns") if "tau_" not in name]
        assert new[recorded].notna().all(axis=None)
    stored.assert_predictions(export_model(stored.sweep, tmp_path / "model", trial=stored.trial))
