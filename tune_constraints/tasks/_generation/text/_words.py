"""Finding words and phrases in a text, as they are written or in any of their forms."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import regex

LANGUAGES = {
    "arabic": "ar",
    "armenian": "hy",
    "catalan": "ca",
    "czech": "cs",
    "danish": "da",
    "dutch": "nl",
    "english": "en",
    "esperanto": "eo",
    "estonian": "et",
    "finnish": "fi",
    "french": "fr",
    "german": "de",
    "greek": "el",
    "hindi": "hi",
    "hungarian": "hu",
    "indonesian": "id",
    "irish": "ga",
    "italian": "it",
    "lithuanian": "lt",
    "norwegian": "nb",
    "persian": "fa",
    "polish": "pl",
    "portuguese": "pt",
    "romanian": "ro",
    "russian": "ru",
    "spanish": "es",
    "swedish": "sv",
    "turkish": "tr",
}
"""Snowball's name for each language that both libraries have, and simplemma's."""

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_TOKEN = regex.compile(
    rf"""
    {_LETTER}+
    (?: (?<=\d) [.,] \d {_LETTER}* )*    # 3.5 does not contain 5,
    (?: (?<=[nN]) '[tT] \b )?            # nor can't can.
    | (?=\S) \X                          # A sign, or a character of a script without spaces.
    """,
    regex.VERBOSE | regex.VERSION1,
)
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}]")
_LONGEST_WORD = 100  # A longer run of letters has no other forms, and is slow to stem.

Forms = frozenset[str]
"""The spellings by which a word is recognised. Two words match if they share one."""


@dataclass(frozen=True)
class Matcher:
    """With a `language`, a word matches its other forms in that language."""

    language: str | None = None
    case_sensitive: bool = False

    def counts(self, phrases: Iterable[str], text: str) -> list[int]:
        """How many times each phrase stands in the text as whole words."""
        words = self._words(text)
        starts: dict[str, list[int]] = {}
        for at, forms in enumerate(words):
            for form in forms:
                starts.setdefault(form, []).append(at)
        counts = []
        for phrase in phrases:
            wanted = _phrase_words(self, phrase)
            places = {at for form in wanted[0] for at in starts.get(form, ())}
            counts.append(sum(_stands_at(wanted, words, at) for at in places))
        return counts

    def has_words(self, phrase: str) -> bool:
        return bool(_phrase_words(self, phrase))

    def _words(self, text: str) -> list[Forms]:
        if not text.isascii():
            visible = _INVISIBLE.sub("", text.replace("\N{ZERO WIDTH SPACE}", " "))
            text = unicodedata.normalize("NFC", visible)
            text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        return [_forms(word, self.language, self.case_sensitive) for word in _TOKEN.findall(text)]


def _stands_at(wanted: list[Forms], words: list[Forms], at: int) -> bool:
    window = words[at : at + len(wanted)]
    return len(window) == len(wanted) and not any(map(frozenset.isdisjoint, wanted, window))


@lru_cache(maxsize=2**16)
def _phrase_words(matcher: Matcher, phrase: str) -> list[Forms]:
    return matcher._words(phrase)


@lru_cache(maxsize=2**17)
def _forms(word: str, language: str | None, case_sensitive: bool) -> Forms:
    """The stem finds regular forms, and the stem of the dictionary's lemma irregular ones."""
    if case_sensitive:
        return frozenset([word])
    if language == "turkish":  # Its dotted and dotless i are two letters, in either case.
        word = word.replace("I", "\u0131").replace("\u0130", "i")
    if language is None or len(word) > _LONGEST_WORD:
        return frozenset([word.casefold()])
    import simplemma
    import snowballstemmer

    word = word.lower()
    lemma = simplemma.lemmatize(word, LANGUAGES[language]).lower()
    return frozenset(snowballstemmer.stemmer(language).stemWords([word, lemma]))
