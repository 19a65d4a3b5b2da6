"""The kinds of value that a study file holds."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def from_root(path: Path, info: ValidationInfo) -> Path:
    """Relative paths start at the project root, wherever the command or notebook runs."""
    return (info.context or {}).get("root", Path.cwd()) / path.expanduser()


def _label(value: Any) -> Any:
    if isinstance(value, bool):  # YAML reads an unquoted yes or no as a boolean
        return "yes" if value else "no"
    return str(value).strip() if isinstance(value, str | int | float) else value


def _wording(value: Any) -> Any:
    return _label(value).capitalize() if isinstance(value, bool) else _label(value)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_as_list)
ProjectPath = Annotated[Path, AfterValidator(from_root)]
Label = Annotated[str, BeforeValidator(_label)]
Wording = Annotated[str, BeforeValidator(_wording), Field(min_length=1)]
Names = Annotated[list[str], OneOrMore]
Labels = Annotated[list[Label], OneOrMore]
Share = Annotated[float, Field(gt=0, lt=1)]
