"""The keys under `task` for NLI."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tune_constraints.core import ModelName, Settings
from tune_constraints.data import Sources

LSTM = "lstm"


class NLIData(Settings):
    """Labelled pairs; `unlabelled` pairs or triples; and triples that count toward violation."""

    train: Sources
    validation: Sources
    test: Sources | None = None
    unlabelled: Sources | None = None
    validation_triples: Sources | None = None
    test_triples: Sources | None = None

    @model_validator(mode="after")
    def _test_triples_need_test_pairs(self) -> Self:
        if self.test_triples is not None and self.test is None:
            raise ValueError("`test_triples` are measured with the `test` pairs; give those too")
        return self


class NLIOptions(Settings):
    """docs/tasks.md describes each option."""

    data: NLIData
    encoder: ModelName = "FacebookAI/roberta-base"
    revision: str | None = None
    layer: int = -1
    pooling: Literal["mean", "cls"] = "mean"
    max_length: int | None = Field(None, ge=1)
    pairing: Literal["cross", "siamese"] = "cross"
    finetune: bool = False
    rules: Literal["minervini", "li"] = "minervini"
    hidden: int = Field(64, ge=1, le=65_536)
    dropout: float = Field(0.0, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _regularise_a_head_on_frozen_features(cls, values: Any) -> Any:
        if (
            isinstance(values, dict)
            and not values.get("finetune")
            and values.get("encoder") != LSTM
        ):
            return {"dropout": 0.5, **values}
        return values

    @model_validator(mode="after")
    def _refuse_options_without_effect(self) -> Self:
        if self.encoder == LSTM:
            unused, case = ["revision", "layer", "pooling", "finetune"], "`encoder: lstm`"
        elif self.finetune and self.pairing == "cross":
            unused = ["layer", "pooling", "hidden", "dropout"]
            case = "`finetune: true` and `pairing: cross`, which use the model's own classifier"
        elif self.finetune:
            unused, case = ["layer"], "`finetune: true`, which reads the last layer"
        else:
            return self
        for key in unused:
            if (value := getattr(self, key)) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}: {value}` has no effect with {case}; remove it")
        return self
