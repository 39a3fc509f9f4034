"""Giving each word the space that stands before it in running text.

Byte-level tokenizers spell a word differently after a space. `add_prefix_space` asks for that
spelling, but some classes ignore it, such as those of ModernBERT and Llama 3.
"""

from typing import Any


def lacks_spaces(tokenizer: Any) -> bool:
    """Whether it runs separate words together, and would not if each had a space before it."""

    def ids(*words: str) -> list[int]:
        return tokenizer(list(words), is_split_into_words=True, add_special_tokens=False).input_ids

    return tokenizer.is_fast and ids("a", "the") != ids("a the") == ids("a", " the")


def add_spaces(tokenizer: Any) -> None:
    """Have it put a space before each word or text. `save_pretrained` keeps that."""
    from tokenizers import normalizers

    backend = tokenizer.backend_tokenizer
    others = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Prepend(" "), *others])
