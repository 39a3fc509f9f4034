"""Where a data set comes from, as the sweep file says it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tune_constraints._files import Format, Quotes
from tune_constraints.core import InputPath, ModelName, Settings

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


class Source(Settings):
    """A file, a folder or a split of a hub data set, or a random sample of one.

    Attributes:
        path: A file, a folder written by `save_to_disk`, or a tree of CoNLL files.
        hub: What `datasets.load_dataset` loads, with `split`, `config` and `revision`.
        limit: The size of the sample; `fraction` gives it as a share of all rows.
        seed: Fixes the sample. Under one seed, a smaller sample lies within a larger one.
        columns: From a field to the column that holds it: a name, or a number in CoNLL files.
        label_names: The names of integer labels, given as a mapping or as a list from 0.
        format: With `delimiter`, `encoding` and `quotes`, overrides what is detected.
    """

    path: InputPath | None = None
    hub: ModelName | None = None
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    limit: int | None = Field(None, gt=0)
    fraction: float | None = Field(None, gt=0, le=1)
    seed: int = Field(0, ge=0, lt=2**32)
    columns: dict[str, str | int] = {}
    label_names: dict[NonNegativeInt, str] | None = None
    format: Literal[Format, "conll"] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    quotes: Quotes | None = None

    @field_validator("label_names", mode="before")
    @classmethod
    def _number_the_names(cls, names: Any) -> Any:
        return dict(enumerate(names)) if isinstance(names, list | tuple) else names

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None:
            return None
        delimiter = _DELIMITER_NAMES.get(given, given)
        if len(delimiter) != 1 or delimiter in '"\r\n ':
            raise ValueError(f"expected one character such as ';', or tab, found {given!r}")
        return delimiter

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("give either `path`, or `hub` with `split`")
        if self.limit is not None and self.fraction is not None:
            raise ValueError("give `limit` or `fraction`, not both")
        if self.hub is not None and self.split is None:
            raise ValueError("`hub` needs `split`, such as `split: train`")
        if self.hub is None:
            other, keys = "hub", ["config", "revision"]
        else:
            other, keys = "path", ["format", "delimiter", "encoding", "quotes"]
        for key in keys:
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` applies only with `{other}`")
        return self


def _as_list(value: Any, info: ValidationInfo) -> Any:
    def spelled_out(item: Any) -> Any:
        return {"path": str(item)} if isinstance(item, str | Path) else item

    if isinstance(value, list | tuple):
        return [spelled_out(item) for item in value]
    # Validated here, so that errors do not name an index that the user never wrote.
    return [Source.model_validate(spelled_out(value), context=info.context)]


Sources = Annotated[list[Source], BeforeValidator(_as_list)]
"""A task option that takes a path, one mapping, or a list of either, which are joined."""


def describe(source: Source) -> str:
    """Name a source in a message."""
    name = source.path or source.hub or ""
    return f"{name} (split {source.split})" if source.split else name
