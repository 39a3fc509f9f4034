"""Untrained models and random texts with the shapes of real ones: for speed, not for meaning."""

import json
import random
from typing import NamedTuple

import torch
import transformers

from benchmarks.step import GENRES, TAGGING
from benchmarks.workloads import load

WORDS = [f"w{number}" for number in range(1000)]


class Size(NamedTuple):
    """Of the encoder, of each split, of a timed epoch, and of the timing."""

    width: int
    layers: int
    examples: int
    steps: int
    repeats: int
    seconds: float


FULL = Size(width=768, layers=12, examples=2048, steps=20, repeats=5, seconds=3.0)
TINY = Size(width=64, layers=1, examples=16, steps=1, repeats=1, seconds=0.1)


class Invented:
    """Writes an encoder shaped like BERT-base, and data for each task, to `folder`."""

    def __init__(self, folder, size):
        self.folder, self.size, self._random = folder, size, random.Random(0)
        self.encoder = str(folder / "encoder")
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        config = transformers.BertConfig(
            vocab_size=len(tokens),
            hidden_size=size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.width // 64,
            intermediate_size=4 * size.width,
        )
        transformers.utils.logging.disable_progress_bar()
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(self.encoder)
        vocabulary = {token: index for index, token in enumerate(tokens)}
        tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=512)
        tokenizer.save_pretrained(self.encoder)

    def sentence(self):
        return self._random.choices(WORDS, k=self._random.randint(5, 35))

    def pairs(self):
        def pair():
            label = self._random.choice(["entailment", "neutral", "contradiction"])
            texts = {side: " ".join(self.sentence()) for side in ("premise", "hypothesis")}
            return json.dumps(texts | {"label": label})

        return self._splits("jsonl", pair)

    def nli(self, *settings, **options):
        task = {"name": "nli", "encoder": self.encoder, "data": self.pairs()}
        return load({"task": task | options, "train": {"batch_size": 64}}, *settings)

    def srl(self):
        def frame():
            words = self.sentence()
            roles = ["(ARG0*", "*)", "(V*)", "(ARG1*)", *["*"] * (len(words) - 4)]
            rows = enumerate(zip(words, roles, strict=True))
            return "".join(f"d 0 {at} {w} X * - - - - * {role} -\n" for at, (w, role) in rows)

        task = {"name": "srl", "encoder": self.encoder, "data": self._splits("conll", frame)}
        return load({"task": task | {"head": "bilstm"}, "train": {"batch_size": 32}})

    def workloads(self):
        """What `step` times: each task's plan and data, by its name."""
        encoder = f"task.encoder={self.encoder}", "task.layer=1"
        return {
            "NLI": self.nli(pairing="siamese"),
            "SRL": self.srl(),
            "STE": load({"task": {"name": "ste", "train_size": self.size.examples}}),
            "classification": load(
                GENRES / "sweep.yaml", "task.rules=[{hierarchy: genres.csv}]", *encoder
            ),
            "tagging": load(TAGGING / "sweep.yaml", "task.rules=[bio]", *encoder),
        }

    def _splits(self, suffix, example):
        paths = {split: self.folder / f"{split}.{suffix}" for split in ("train", "validation")}
        for path in paths.values():
            path.write_text("".join(example() + "\n" for _ in range(self.size.examples)))
        return {split: str(path) for split, path in paths.items()}
