"""The built-in tasks as the GPU tests run them. A new task adds its cases to `CASES`."""

from pathlib import Path

import yaml

STORED = Path(__file__).parent / "fixtures" / "0.1.0-2b64ee0"


def _task_of(name):
    return yaml.safe_load((STORED / f"{name}.yaml").read_text())["task"]


CASES = {
    name: _task_of(name)
    for name in (
        "nli-frozen-siamese",
        "nli-frozen-cross",
        "nli-lstm-siamese",
        "nli-lstm-cross",
        "nli-finetuned-siamese",
        "nli-finetuned-cross",
        "srl-mlp",
        "srl-bilstm",
        "classification-frozen",
        "classification-single-label",
        "classification-features",
        "classification-finetuned",
        "tagging-mlp",
        "tagging-bilstm",
        "tagging-sentence-label",
        "tagging-finetuned",
    )
} | {"ste": {"name": "ste", "train_size": 16, "eval_size": 4, "unlabelled_size": 8, "hidden": 8}}
"""The `task` block of each case, with paths from `STORED`.

A task's first case runs under every integration. Each of its others runs under one.
"""
