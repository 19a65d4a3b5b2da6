"""The settings of a table of predictions made elsewhere."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from vlm_audit.errors import suggestion
from vlm_audit.fields import Label, Labels, ProjectPath, Share
from vlm_audit.sources.base import Grouping

ROLES = (
    *("case_id", "label", "answer", "correct", "confidence", "probability", "model", "task", "view"),
    *("patient_id", "image_id", "question", "population", "lesion_area"),
)


class Import(Grouping):
    path: ProjectPath
    model: Label | None = None
    task: Label | None = None
    columns: dict[str, Label] = Field(default_factory=dict)
    positive: Label | None = None
    options: Labels | None = None
    open_answers: bool = False
    unanswered: Labels = Field(default_factory=list)
    scale: PositiveFloat | dict[str, PositiveFloat] = 1
    prevalence: Share | None = None
    sheet: Label | None = None
    encoding: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _text_is_path(cls, settings: Any) -> Any:
        return {"path": settings} if isinstance(settings, str) else settings

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        known = [*ROLES, *self.groups]
        for key in self.columns.keys() - set(known):
            if not key.startswith(("confidence_", "answer_")):
                raise ValueError(f"columns.{key} is not a role or a group. {suggestion(key, known)}")
        if self.prevalence and self.positive is None:
            raise ValueError("a prevalence needs `positive`")
        return self

    def files(self) -> list[Path]:
        return [self.path]
