"""The peak memory of `train` on 10,000 short sentences, with and without one of 20,000 words.

The sentences are both the training and the validation data. It prints a line of JSON for each.

    python -m benchmarks.long_sentence [--set KEY=VALUE]...
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

SHORT, SHORT_WORDS, LONG_WORDS = 10_000, 8, 20_000
WORDS = ["the", "a", "dog", "cat", "house", "river", "runs", "sees", "old", "new", "near", "under"]


def sentence(generator, length):
    words = generator.choices(WORDS, k=length)
    return {"words": words, "tags": ["B-X", "I-X", "O", "B-Y"] * (length // 4)}


def peak_mib(folder, lengths):
    generator = random.Random(0)
    data = folder / "data.jsonl"
    data.write_text("".join(json.dumps(sentence(generator, n)) + "\n" for n in lengths))
    task = {"name": "tagging", "encoder": "google/bert_uncased_L-2_H-128_A-2", "rules": ["bio"]}
    task["data"] = {"train": data.name, "validation": data.name}
    spec = folder / "sweep.yaml"
    spec.write_text(json.dumps({"task": task, "train": {"epochs": 1}}))
    command = [sys.executable, "-m", "tune_constraints", "train", spec, *sys.argv[1:]]
    cache = {"TUNE_CONSTRAINTS_CACHE": tempfile.mkdtemp(dir=folder)}
    process = subprocess.Popen(command, stdout=sys.stderr, env=os.environ | cache)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("training failed")
    return round(usage.ru_maxrss / 1024)  # Linux counts KiB.


def main():
    with tempfile.TemporaryDirectory() as folder:
        for long in [], [LONG_WORDS]:
            lengths = [*[SHORT_WORDS] * SHORT, *long]
            print(json.dumps({"longest": max(lengths), "mib": peak_mib(Path(folder), lengths)}))


if __name__ == "__main__":
    main()
