"""Extending a sweep of the first release, whose trials lack the corrections made since."""

import json

import pytest
import transformers

from tests.internals import SweepFolder, only_corrections
from tests.sweeps import sweep_in_process, trials
from tests.tiny_writers import save_writer, tiny_model, word_task
from tests.trial.changes.own_task import (
    as_first_release,
    small_spec,
    write_task,
)
from tune_constraints import InputError, export_model, load_results

PLAIN = "    pass"
ITEMS_WITHOUT_RULES = """
    def load(self, context):
        splits = super().load(context).splits
        splits["unlabelled_validation"] = splits["validation"]
        return Data(**splits | {"validation": Split(splits["validation"].arrays, groups=[])})
"""
MASKED = """
    def load(self, context):
        data = super().load(context)
        for split in data.splits.values():
            split.arrays["y"][-1, {at}] = -1
            split.arrays["mask"] = split.arrays["y"] >= 0
        return data

    def constraints(self, info):
        return [Rule("order", Is(1, at=EACH) >> Is(1, at=EACH - 1))]
"""
PADDED, HOLED = MASKED.format(at=1), MASKED.format(at=0)
MINUS_100 = PADDED.replace("= -1\n", "= -100\n")
BILSTM = """
    def model(self, info):
        from tune_constraints.models import BiLSTM
        model = super().model(info)
        model[0].recurrent = BiLSTM(2, 2)
        return model
"""
CHANNELS_LAST = """
    def model(self, info):
        spread = nn.Linear(2, 8), nn.Unflatten(1, (2, 2, 2))
        model = nn.Sequential(*spread, nn.Conv2d(2, 4, 2), nn.Flatten(), nn.Unflatten(1, (2, 2)))
        return model.to(memory_format=torch.channels_last)
"""
DECAY = {"weight_decay": 0.1}
TOUCHED = [
    ("items-without-rules", ITEMS_WITHOUT_RULES, "static", {}),
    ("exact-accumulate", PADDED, "static", {"accumulate": 2}),
    ("mask-holes", HOLED, "static", {}),
    ("bilstm-gate", BILSTM, "static", DECAY),
    ("projected-gradients", PLAIN, "proj_con", DECAY),
    ("projected-gradients", CHANNELS_LAST, "proj_sup", {}),
    ("minus-100", MINUS_100, "static", {}),
]
UNTOUCHED = [
    (PLAIN, "static", {"accumulate": 2, **DECAY}),
    (PADDED, "proj_con", {}),
    (BILSTM, "static", {}),
    (CHANNELS_LAST, "static", {}),
]


def stored_sweep(folder, body, integration, train):
    """Makes the sweep `out`, and returns a function from a number of trials to its sweep file."""
    task = write_task(folder, body)

    def spec(count):
        return small_spec(task, count, integration, train)

    assert sweep_in_process(folder / "out", spec(1))[0].status == "completed"
    as_first_release(folder / "out")
    return spec


@pytest.mark.parametrize(
    ("name", "body", "integration", "train"), TOUCHED, ids=[row[0] for row in TOUCHED]
)
def test_a_sweep_that_a_correction_touches_opens_but_is_not_extended_unasked(
    tmp_path, caplog, name, body, integration, train
):
    spec, out = stored_sweep(tmp_path, body, integration, train), tmp_path / "out"
    assert len(sweep_in_process(out, spec(1))) == len(load_results(out)) == 1
    with pytest.raises(InputError, match=rf"before the correction {name} .*--accept-changes"):
        sweep_in_process(out, spec(2))
    assert name in caplog.text
    assert len(trials(out)) == 1
    sweep_in_process(out, spec(2), accept_changes=True)
    assert len(sweep_in_process(out, spec(3))) == 3
    (note,) = SweepFolder(out).manifest().notes()
    assert note.count("before the correction") == 1


@pytest.mark.parametrize(("body", "integration", "train"), UNTOUCHED, ids=range(len(UNTOUCHED)))
def test_any_other_sweep_extends(tmp_path, body, integration, train):
    spec = stored_sweep(tmp_path, body, integration, train)
    assert len(sweep_in_process(tmp_path / "out", spec(2))) == 2
    assert SweepFolder(tmp_path / "out").manifest().notes() == []


def test_sweeps_from_either_side_of_a_correction_to_every_trial_do_not_pool(tmp_path):
    spec = stored_sweep(tmp_path, ITEMS_WITHOUT_RULES, "static", {})
    sweep_in_process(tmp_path / "new", spec(1))
    assert load_results(tmp_path / "out", tmp_path / "new")["setup"].nunique() == 2


@pytest.mark.parametrize(
    ("labels", "validation", "refusal"),
    [("ab", {"limit": 8}, "correction whole-files"), ([-1, 0, 1], {}, "labels are -1")],
)
def test_a_sweep_whose_data_is_now_read_otherwise_is_refitted_as_it_read_it(
    tmp_path, labels, validation, refusal
):
    path, out = tmp_path / "all.csv", tmp_path / "out"
    path.write_text("x,label\n" + "".join(f"{n},{labels[n % len(labels)]}\n" for n in range(30)))
    data = {"train": str(path), "validation": {"path": str(path), **validation}}
    task = {"name": "classification", "data": data, "feature_columns": ["x"]}
    task["rules"] = f"not {labels[-1]}"
    with pytest.MonkeyPatch.context() as patch, only_corrections([]):
        patch.setattr("tune_constraints.trial.changes._manifests.CORRECTIONS", ())
        sweep_in_process(out, small_spec(task))
    assert json.loads((out / "manifest.json").read_text())["corrections"] == []
    export_model(out, tmp_path / "model", trial=0, refit=True)
    with pytest.raises(InputError, match=refusal):
        sweep_in_process(out, small_spec(task, 2))


@pytest.mark.parametrize("takes_positions", [True, False])
def test_only_a_model_that_left_padding_disturbs_lacks_that_correction(tmp_path, takes_positions):
    model, out = save_writer("gpt2", tmp_path / "model"), tmp_path / "out"
    if not takes_positions:
        config = tiny_model(
            "bart", transformers.AutoConfig.from_pretrained(model).vocab_size
        ).config
        transformers.BartForCausalLM(config).save_pretrained(model)
    spec = small_spec(word_task(model, tmp_path))
    spec["space"] = {"loss": "none", "lr": spec["space"]["lr"]}
    sweep_in_process(out, spec)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["corrections"].remove("left-padding")
    (out / "manifest.json").write_text(json.dumps(manifest))
    spec["search"]["trials"] = 2
    if takes_positions:
        assert len(sweep_in_process(out, spec)) == 2
    else:
        with pytest.raises(InputError, match="before the correction left-padding"):
            sweep_in_process(out, spec)
