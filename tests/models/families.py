"""A tiny, untrained model of each family, with the tokenizer files that the family ships."""

import io
import json

import sentencepiece
import torch
import transformers
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests.tiny_encoder import WORDS, make_tiny_encoder

CORPUS = [WORDS, " ".join(reversed(WORDS.split())), *WORDS.split(), "zebra quokka ! , ."] * 3
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = SIZES | {"intermediate_size": 32, "initializer_range": 0.2}
SEQ2SEQ = {"d_model": 16, "init_std": 0.2} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
CONFIGS = {
    "roberta": ENCODER,
    "xlm-roberta": ENCODER,
    "deberta-v2": ENCODER | {"pooler_hidden_size": 16},
    "modernbert": ENCODER | {"cls_token_id": 0, "sep_token_id": 2, "num_hidden_layers": 2},
    "gpt2": SIZES | {"initializer_range": 0.2},
    "llama": ENCODER,
    "bart": SEQ2SEQ,
    "pegasus": SEQ2SEQ,
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    | {"decoder_start_token_id": 0},
}
FAMILIES = ("bert", *CONFIGS)
SENTENCEPIECE_FILES = {
    "xlm-roberta": "sentencepiece.bpe.model",
    "deberta-v2": "spm.model",
    "t5": "spiece.model",
}
END_OF_TEXT = "<|endoftext|>"


def make_model(folder, family, auto_class="AutoModel", **settings) -> str:
    """Save the model and its tokenizer in `folder`, and return the path."""
    if family == "bert":
        return make_tiny_encoder(folder)
    folder.mkdir(parents=True)
    transformers.AutoConfig.for_model(family).save_pretrained(folder)
    if family in SENTENCEPIECE_FILES:
        _write_sentencepiece(folder / SENTENCEPIECE_FILES[family], family)
    else:
        _write_byte_level(folder, family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = {f"{n}_token_id": getattr(tokenizer, f"{n}_token_id") for n in ("pad", "bos", "eos")}
    settings = CONFIGS[family] | ids | {"vocab_size": len(tokenizer)} | settings
    config = transformers.AutoConfig.for_model(family, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        getattr(transformers, auto_class).from_config(config).save_pretrained(folder)
    return str(folder)


def _write_sentencepiece(path, family):
    special = {
        "t5": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
        "deberta-v2": {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
        | {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **special.get(family, {}),
    )
    path.write_bytes(model.getvalue())


def _write_byte_level(folder, family):
    """As on the hub, a decoder's has no padding token, and its token 0 is "!"."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if family == "llama":
        words = pre_tokenizers.Split(Regex(r" ?\p{L}+| ?[^\s\p{L}]+|\s+"), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    if family == "modernbert":
        tokenizer.normalizer = normalizers.NFC()
    is_decoder = family in ("gpt2", "llama")
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    trainer = trainers.BpeTrainer(
        special_tokens=[] if is_decoder else list(special.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    if is_decoder:
        tokenizer.add_special_tokens([END_OF_TEXT])
        special = dict.fromkeys(["bos_token", "eos_token", "unk_token"], END_OF_TEXT)
    else:
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    if family in ("modernbert", "llama", "pegasus"):
        special["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
