"""What the tests of `classification` and `tagging` share."""

import json
from pathlib import Path

import torch

from tune_constraints.constraints import group_constraints
from tune_constraints.core import LoadContext
from tune_constraints.training._batches import Batches
from tune_constraints.training._decoding import decode


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def load(task_class, path, **options):
    options = {"data": dict.fromkeys(["train", "validation"], str(path)), **options}
    task = task_class(task_class.Options.parse(options, "task"))
    return task, task.load(LoadContext())


def with_head(encoder, folder, auto_class, labels, **settings):
    """Save the encoder with a random head, which stands for a trained one."""
    import transformers

    torch.manual_seed(0)
    names = {"id2label": dict(enumerate(labels))} if labels else {}
    model = getattr(transformers, auto_class).from_pretrained(encoder, **names, **settings)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return str(folder)


def predict(task, model, info, path, folder, enforce=False):
    """What a new process would print for an export in `folder`."""
    task = type(task)(task.options)
    split, shared = task.read_inputs(Path(path), info, LoadContext(), folder)
    batches = Batches(task, split, shared, torch.device("cpu"))
    decoded = decode(task, model, group_constraints(task.constraints(info)), batches, 3, enforce)
    return task.describe(decoded.labels, batches.arrays, info)
