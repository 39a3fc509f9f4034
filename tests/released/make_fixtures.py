"""Store a tiny sweep and export of every kind of task, with what this release says of them.

Run it once for a release, on that release's code: PYTHONPATH=. python make_fixtures.py FOLDER.
All the data is invented here.
"""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
from itertools import product
from pathlib import Path

import yaml

from tests.sweeps import start, sweep_in_process, trials, wait_until
from tests.tiny_encoder import make_tiny_encoder
from tests.tiny_writers import save_writer, word_rows, word_task
from tune_constraints import InputError, export_model, load_model, load_results

# Manifests hold absolute paths, so the fixtures are made in a folder that says nothing of anyone.
MADE_IN = Path("/tmp/fixtures")

PEOPLE, ANIMALS = ["man", "woman"], ["dog", "cat"]
NOUNS, VERBS, PLACES = PEOPLE + ANIMALS, ["runs", "sleeps", "eats"], ["inside", "outside"]


def nli_pairs():
    for who, does, where in product(NOUNS, VERBS, PLACES):
        hypotheses = {
            "entailment": f"the {who} {does}",
            "neutral": f"the {who} sings",
            "contradiction": f"no {who} is {where}",
        }
        for label, hypothesis in hypotheses.items():
            yield {"premise": f"a {who} {does} {where}", "hypothesis": hypothesis, "label": label}


def nli_triples():
    for who, does, where in product(NOUNS, VERBS, PLACES):
        first = f"a {who} {does} {where}"
        yield {"first": first, "second": f"the {who} {does}", "third": f"the {who} sings"}


def topics():
    for article, who, does, where in product(["a", "the"], NOUNS, VERBS, PLACES):
        labels = ["human"] if who in PEOPLE else ["animal", who]
        yield {"text": f"{article} {who} {does} {where}", "labels": labels}


def tagged():
    for who, does, where in product(NOUNS, VERBS, PLACES):
        yield {"words": ["the", who, does, where], "tags": ["B-WHO", "I-WHO", "O", "B-WHERE"]}
        # The encoder spells "ox" in two pieces.
        words = [where, "an", "ox", does, "not", who]
        yield {"words": words, "tags": ["B-WHERE", "B-WHO", "I-WHO", "O", "O", "B-WHO"]}


def frames():
    for who, what in product(NOUNS, NOUNS):
        yield ["a (ARG0*", f"{who} *)", "eats (V*)", f"{what} (ARG1*)"]
        subject = ["the (ARG0* (ARG0*", f"{who} *) *)"]
        yield [*subject, "runs (V*) *", "sings * (V*)", "no * (ARG2*", f"{what} * *)"]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def conll(sentences):
    def line(index, row):
        word, columns = row.split(" ", 1)
        return f"doc 0 {index} {word} X * - - - - * {columns} -\n"

    return "\n".join("".join(line(*row) for row in enumerate(rows)) for rows in sentences)


def write_splits(name, rows, suffix="jsonl", as_text=json_lines):
    rows = list(rows)
    random.Random(0).shuffle(rows)
    quarter = len(rows) // 4
    parts = {"validation": rows[:quarter], "test": rows[quarter : 2 * quarter]}
    parts["train"] = rows[2 * quarter :]
    for split, part in parts.items():
        Path(f"data/{name}-{split}.{suffix}").write_text(as_text(part))
    return {split: f"data/{name}-{split}.{suffix}" for split in parts}


def write_inputs(name, rows, scramble):
    """Some rows like those of training, and then nonsense, on which models break the rules."""
    draws = random.Random(1)
    rows = list(rows)[::4]
    words = [*NOUNS, *VERBS, *PLACES, "a", "the", "no", "sings", "ox"]
    rows += [scramble(draws.choices(words, k=6)) for _ in range(16)]
    Path(f"data/{name}-inputs.jsonl").write_text(json_lines(rows))
    return f"data/{name}-inputs.jsonl"


def sweep(task, *, epochs, lr, loss="soft", integration="static", **train):
    space = {"loss": ["none", loss], "exploration": "sampling", "samples": 2}
    space |= {"integration": integration, "lr": {"log": [lr, 1.5 * lr]}}
    if integration != "monotone":
        space["weight"] = 0.05
    return {
        "task": task,
        "space": space,
        "search": {"trials": 2},
        "scheduler": {"name": "none"},
        "train": {"epochs": epochs, "batch_size": 8, **train},
    }


def nli_sweeps():
    pairs, triples = write_splits("nli", nli_pairs()), write_splits("triples", nli_triples())
    data = pairs | {"unlabelled": triples["train"], "validation_triples": triples["validation"]}
    inputs = write_inputs(
        "nli",
        ({"premise": row["premise"], "hypothesis": row["hypothesis"]} for row in nli_pairs()),
        lambda words: {"premise": " ".join(words[:3]), "hypothesis": " ".join(words[3:])},
    )
    encodings = {
        "frozen": ({"encoder": "encoder", "hidden": 16, "dropout": 0.1}, 0.03),
        "finetuned": ({"encoder": "encoder", "finetune": True}, 0.01),
        "lstm": ({"encoder": "lstm", "hidden": 8}, 0.03),
    }
    for name, (options, lr) in encodings.items():
        cross = {"name": "nli", "data": data, **options}
        siamese = cross | {"pairing": "siamese", "rules": "li", "hidden": 8}
        yield f"nli-{name}-cross", sweep(cross, epochs=8, lr=lr), inputs
        spec = sweep(siamese, epochs=8, lr=lr, integration="proj_both")
        yield f"nli-{name}-siamese", spec, inputs


def srl_sweeps():
    data = write_splits("srl", frames(), "conll", conll)
    inputs = write_inputs(
        "srl",
        ({"words": [row.split()[0] for row in rows], "predicate": 2} for rows in frames()),
        lambda words: {"words": words, "predicate": 2},
    )
    for head in ("mlp", "bilstm"):
        task = {"name": "srl", "data": data, "encoder": "encoder", "head": head, "hidden": 16}
        spec = sweep(task, epochs=8, lr=0.03, integration="monotone", weight_decay=0.01)
        yield f"srl-{head}", spec, inputs


def classification_sweeps():
    data = write_splits("topics", topics())
    texts = ({"text": row["text"]} for row in topics())
    inputs = write_inputs("topics", texts, lambda words: {"text": " ".join(words)})
    Path("data/hierarchy.csv").write_text("parent,child\nanimal,dog\nanimal,cat\n")
    rules = [{"hierarchy": "data/hierarchy.csv"}, "exactly_one(human, animal)"]
    task = {"name": "classification", "data": data, "multi_label": True, "rules": rules}
    frozen = task | {"encoder": "encoder", "hidden": 16}
    yield "classification-frozen", sweep(frozen, epochs=16, lr=0.03, loss="real"), inputs
    finetuned = sweep(task | {"model": "encoder"}, epochs=12, lr=0.01)
    yield "classification-finetuned", finetuned, inputs
    trained = task | {"model": "exports/classification-finetuned"}
    yield "classification-trained-head", sweep(trained, epochs=2, lr=0.001), inputs
    rows = ({"text": row["text"], "label": row["labels"][-1]} for row in topics())
    data = write_splits("kinds", rows)
    single = {"name": "classification", "data": data, "encoder": "encoder", "hidden": 16}
    single["rules"] = ["human or dog or cat"]
    yield "classification-single-label", sweep(single, epochs=8, lr=0.03), inputs
    rows = [{"features": features_of(row["text"]), "labels": row["labels"]} for row in topics()]
    Path("data/numbers-inputs.jsonl").write_text(json_lines(rows[::3]))
    numbers = task | {"data": write_splits("numbers", rows), "columns": {"features": "features"}}
    spec = sweep(numbers | {"hidden": 16}, epochs=24, lr=0.1, select="best", schedule="cosine")
    yield "classification-features", spec, "data/numbers-inputs.jsonl"


def features_of(text):
    return [float(word in text.split()) for word in ("a", *NOUNS, *VERBS, *PLACES)]


def tagging_sweeps():
    data = write_splits("tags", tagged())
    sentences = ({"words": row["words"]} for row in tagged())
    inputs = write_inputs("tags", sentences, lambda words: {"words": words})
    task = {"name": "tagging", "data": data, "rules": ["bio"]}
    for head in ("mlp", "bilstm"):
        frozen = task | {"encoder": "encoder", "head": head, "hidden": 16}
        spec = sweep(frozen, epochs=6, lr=0.03, loss="binary", integration="proj_sup")
        yield f"tagging-{head}", spec, inputs
    yield "tagging-finetuned", sweep(task | {"model": "encoder"}, epochs=6, lr=0.01), inputs
    rows = [row | {"label": "placed"} for row in tagged()]
    rows += [{key: row[key][:3] for key in row} | {"label": "bare"} for row in [*tagged()][::2]]
    allowed = {"bare": ["WHO"], "placed": ["WHO", "WHERE"]}
    joint = {"name": "tagging", "data": write_splits("intents", rows), "encoder": "encoder"}
    joint |= {"hidden": 16, "columns": {"label": "label"}, "rules": ["bio", {"allowed": allowed}]}
    yield "tagging-sentence-label", sweep(joint, epochs=6, lr=0.03), inputs


def generation_sweeps():
    Path("data/words-inputs.jsonl").write_text(json_lines(word_rows(6, 100)))
    for kind, lora in [("t5", None), ("llama", {"rank": 4})]:
        task = word_task(save_writer(kind, f"writer-{kind}"), "data", lora=lora)
        spec = sweep(task, epochs=24, lr=0.02, loss="binary", warmup_epochs=22)
        yield f"generation-{kind}", spec, "data/words-inputs.jsonl"


def ste_sweeps():
    sources = ["".join(pairs) for count in (3, 4) for pairs in product(["az", "bz"], repeat=count)]
    Path("data/ste.txt").write_text("\n".join(sources) + "\n")
    task = {"name": "ste", "train_size": 1024, "eval_size": 32, "hidden": 24}
    spec = sweep(task, epochs=8, lr=0.02, loss="real", batch_size=32, clip_norm=1, warmup_epochs=7)
    yield "ste", spec, "data/ste.txt"


def own_sweeps():
    for path in Path(__file__).with_name("own_task").glob("*.py"):
        shutil.copy(path, path.name)
    rows = [{"x": [step / 4, 0.1, -0.5, 0.5]} for step in range(-6, 7)]
    Path("data/own.jsonl").write_text(json_lines(rows))
    spec = {
        "task": "task.py:Machines",
        "space": {
            "loss": ["none", "soft", "binary"],
            "exploration": ["top1", "sampling"],
            "samples": 2,
            "integration": ["monotone", "proj_con", "task.py:Clipped"],
            "hidden": [4, 6],
            "weight": {"log": [0.03, 0.3]},
            "lr": {"log": [0.02, 0.1]},
        },
        "search": {"trials": 20},
        "scheduler": {"grace_epochs": 2},
        "train": {"epochs": 4, "batch_size": 12},
        "confirm": {"top": 2, "seeds": 2, "baseline_trials": 1},
    }
    yield "own", spec, "data/own.jsonl"


def columns_of(frame):
    """The table as JSON, without the columns that name its source."""
    frame = frame.drop(columns=["sweep", "setup"])
    return json.loads(frame.to_json(orient="split", index=False, double_precision=15))


def write_spec(path, spec):
    Path(path).write_text(yaml.safe_dump(spec, sort_keys=False))
    return path


def figures_of(folder):
    history = columns_of(load_results(folder, history=True))
    kept = ["trial", "epoch", "performance", "violation", "score", "train_loss"]
    places = [history["columns"].index(column) for column in kept]
    rows = [[row[place] for place in places] for row in history["data"]]
    return {"results": columns_of(load_results(folder)), "history": {"columns": kept, "data": rows}}


def store(name, spec, inputs):
    folder = Path("sweeps", name)
    sweep_in_process(folder, write_spec(f"{name}.yaml", spec))
    # So small a writer may count as collapsed, and is then exported only by name.
    trial = "t0001" if name.startswith("generation") else None
    model = load_model(export_model(folder, Path("exports", name), trial=trial))
    expected = {"inputs": inputs, "predictions": model.predict(inputs)}
    try:
        expected["enforced"] = model.predict(inputs, enforce=True)
    except InputError:
        expected["enforced"] = None
    expected |= figures_of(folder)
    Path(f"expected/{name}.json").write_text(json.dumps(expected) + "\n")
    print(f"{name}: test performance {model.test['performance']:.3f}", flush=True)


def with_an_ablation(folder, spec):
    spec |= {"ablate": {"train.batch_size": [8, 16]}}
    sweep_in_process(folder, write_spec("histories/ablation.yaml", spec))


def with_an_accepted_change(folder, spec):
    sweep_in_process(folder, write_spec("histories/accepted.yaml", spec))
    spec |= {"search": {"trials": 6}, "train": spec["train"] | {"batch_size": 8}}
    sweep_in_process(folder, write_spec("histories/accepted.yaml", spec), accept_changes=True)


def killed_inside_a_cohort(folder, spec):
    """Every integration and optimiser then has a state that a later release must go on from."""
    spec["space"] |= {"loss": "binary", "exploration": "sampling", "samples": 2, "lr": 0.02}
    spec["space"] |= {"integration": ["static", "monotone", "primal_dual", "proj_both"]}
    spec["space"] |= {"optimizer": ["adamw", "adam", "sgd"], "schedule": ["constant", "cosine"]}
    spec |= {"search": {"algorithm": "grid", "concurrency": 2}, "resources": {"cohort": 18}}
    spec["train"] |= {"epochs": 40}
    spec["space"]["hidden"] = 4

    def is_under_way():
        begun = [r.cell.integration for r in trials(folder) if not r.finished and r.epochs > 1]
        return {"monotone", "proj_both"} <= set(begun)

    with start("run", write_spec("histories/cohort.yaml", spec), "--out", folder) as process:
        try:
            wait_until(is_under_way, process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def store_histories():
    """Sweeps of the user's task to which something has happened."""
    Path("histories").mkdir()
    histories = {
        "ablation": with_an_ablation,
        "accepted": with_an_accepted_change,
        "cohort": killed_inside_a_cohort,
    }
    for name, make in histories.items():
        spec = {
            "task": "../task.py:Machines",
            "space": {"loss": ["none", "soft"], "lr": {"log": [0.02, 0.1]}},
            "search": {"trials": 4},
            "scheduler": {"name": "none"},
            "train": {"epochs": 3, "batch_size": 12},
        }
        make(folder := Path("histories", name), spec)
        Path(f"histories/{name}.json").write_text(json.dumps(figures_of(folder)) + "\n")


def main(target):
    if target.exists():
        sys.exit(f"{target} exists, and a release's fixtures are never made again")
    MADE_IN.mkdir()
    os.chdir(MADE_IN)
    Path("data").mkdir()
    Path("expected").mkdir()
    make_tiny_encoder("encoder", layers=1, max_length=24)
    kinds = [own_sweeps, nli_sweeps, srl_sweeps, classification_sweeps, tagging_sweeps]
    kinds += [generation_sweeps, ste_sweeps]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TUNE_CONSTRAINTS_CACHE"] = cache
        for kind in kinds:
            for name, spec, inputs in kind():
                store(name, spec, inputs)
        store_histories()
    shutil.copytree(MADE_IN, target, ignore=shutil.ignore_patterns("__pycache__", "*lock"))
    shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
