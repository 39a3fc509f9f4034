"""An ordinary `transformers.Trainer` script that trains in the way that won this folder's sweep.

    tune-constraints run sweep.yaml --out sweep
    python transformers_trainer.py sweep

Only the three lines marked `# constraints` differ from a script without them. It also runs under
torchrun. It needs `pip install 'tune-constraints[transformers]'`.
"""

import argparse
import csv
from pathlib import Path

import torch
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    TrainingArguments,
    set_seed,
)

from tune_constraints import load_method
from tune_constraints.adapters import ConstrainedTrainer  # constraints
from tune_constraints.constraints import Factorised, Group

HERE = Path(__file__).parent


def read(name, tokenizer, tags):
    """Each word's tag goes on its first token. Other tokens get -100, which the rules skip."""
    examples = []
    with (HERE / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            tokens = tokenizer(row["words"].split(), is_split_into_words=True)
            labels = [-100] * len(tokens["input_ids"])
            for word, tag in enumerate(row["tags"].split()):
                labels[tokens.word_to_tokens(word).start] = tags.index(tag)
            examples.append({**tokens, "labels": labels})
    return examples


def main(sweep, name, out):
    method = load_method(sweep)  # constraints
    tags = list(method.labels)  # The rules know the tags by their places in this list.

    def metrics(found):
        gold = torch.from_numpy(found.label_ids)
        words = gold != -100
        predicted = Factorised(torch.from_numpy(found.predictions), words).top1().labels
        return {
            "accuracy": (predicted[0] == gold)[words].float().mean().item(),
            "violation": Group(method.constraints).violated(predicted, {}).float().mean().item(),
        }

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(name)
    # Where there is a GPU, transformers would otherwise fetch kernels from the hub and run them.
    options = {"id2label": dict(enumerate(tags)), "use_kernels": False}
    model = AutoModelForTokenClassification.from_pretrained(name, **options)
    args = TrainingArguments(
        out,
        learning_rate=3e-4,
        num_train_epochs=6,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        report_to="none",
    )
    trainer = ConstrainedTrainer(  # constraints
        model,
        args,
        method=method,
        train_dataset=read("train", tokenizer, tags),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        compute_metrics=metrics,
    )
    trainer.train()
    trainer.evaluate(read("validation", tokenizer, tags))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fine-tune a tagger with a sweep's best method.")
    parser.add_argument("sweep", help="the folder of a sweep, or of its export")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--out", default="tagger", help="the folder for checkpoints")
    given = parser.parse_args()
    main(given.sweep, given.model, given.out)
