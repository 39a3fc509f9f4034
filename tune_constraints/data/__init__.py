"""Readers for users' data: tables, CoNLL files, plain text and Hugging Face data sets.

A `Source` says where the data is and which rows to sample, and the `read_*` functions turn sources
into records, sentence pairs or tagged sentences. The encoder and the loaders of `models` are
exported here too. Importing this package loads neither torch, transformers nor datasets.
"""

from tune_constraints.data._cells import as_integer, as_list
from tune_constraints.data._format import Accepted, Decision, decide_format
from tune_constraints.data._like import source_like
from tune_constraints.data._nli import (
    NLI_LABELS,
    Pairs,
    Triples,
    read_pairs,
    read_triples,
    read_unlabelled,
)
from tune_constraints.data._plain import read_lines, read_plain_lines
from tune_constraints.data._records import Records, columns_besides, read_records
from tune_constraints.data._rows import columns_of
from tune_constraints.data._sampling import keep_apart
from tune_constraints.data._source import Source, Sources, input_source
from tune_constraints.data._srl import SRL_TAGS, Frame, Sentence, read_conll
from tune_constraints.data._tagged import Tagged, read_sentences, read_tagged
from tune_constraints.models import (
    Encoder,
    Standardiser,
    content_digest,
    load_config,
    load_tokenizer,
    load_transformer,
    tokenise,
    tokenise_words,
)

__all__ = [
    "NLI_LABELS",
    "SRL_TAGS",
    "Accepted",
    "Decision",
    "Encoder",
    "Frame",
    "Pairs",
    "Records",
    "Sentence",
    "Source",
    "Sources",
    "Standardiser",
    "Tagged",
    "Triples",
    "as_integer",
    "as_list",
    "columns_besides",
    "columns_of",
    "content_digest",
    "decide_format",
    "input_source",
    "keep_apart",
    "load_config",
    "load_tokenizer",
    "load_transformer",
    "read_conll",
    "read_lines",
    "read_pairs",
    "read_plain_lines",
    "read_records",
    "read_sentences",
    "read_tagged",
    "read_triples",
    "read_unlabelled",
    "source_like",
    "tokenise",
    "tokenise_words",
]
