"""`kedro run`, with a user's mistake shown as a short error. Kedro finds this module by its name."""

from typing import Any

import click
from kedro.framework.cli.project import run as kedro_run
from kedro.framework.project import pipelines as registered

from vlm_audit.errors import AuditError, suggestion

# Kedro raises a plain ValueError for a mistyped node or tag.
_BAD_SELECTION = ("Pipeline does not contain", "Pipeline contains no nodes")
_ALONE = {"triage": "it applies the policy of a finished audit", "plan": "it is a dry run"}


@click.group(name="vlm-audit")
def cli() -> None:
    """Commands of this project."""


@cli.command(params=kedro_run.params, help=kedro_run.help)
@click.pass_context
def run(context: click.Context, /, pipeline: str | None, pipelines: list[str], **options: Any) -> Any:
    # Kedro deprecates --pipeline for --pipelines. Both are part of this project's interface.
    names = [*pipelines, *([pipeline] if pipeline else [])]
    for name in set(names) - set(registered):
        raise click.ClickException(f'There is no pipeline "{name}". {suggestion(name, registered)}')
    for name, reason in _ALONE.items():
        if name in names and len(set(names)) > 1:
            raise click.ClickException(f"Run {name} by itself: {reason}.")
    if options["is_async"] or options["runner"] == "ParallelRunner":
        raise click.ClickException("That runner cannot save replies as they arrive. Use the default one.")
    try:
        return context.invoke(kedro_run, pipeline=None, pipelines=names, **options)
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, AuditError | OSError):  # Kedro wraps what a dataset raises
            cause = cause.__cause__
        if cause is None and not str(error).startswith(_BAD_SELECTION):
            raise
        raise click.ClickException(str(cause or error)) from error
