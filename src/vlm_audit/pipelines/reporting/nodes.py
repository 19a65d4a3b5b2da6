"""Filling the report's template. It is given no table with a row for each case."""

import base64
from datetime import UTC, datetime
from importlib.metadata import version

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from vlm_audit.analysis.slices import by_model_and_task
from vlm_audit.pipelines.reporting.findings import GAPS, findings
from vlm_audit.pipelines.reporting.results import Results, interval, known, number, sentence
from vlm_audit.schemas import STATUSES
from vlm_audit.stats.gaps import LEVEL
from vlm_audit.study import Protocol, Resampling, Study, Task

ANALYSES = ("calibration", "equity", "deferral", "grounding")


def write_report(
    study: Study,
    tasks: dict[str, Task],
    protocol: Protocol,
    resampling: Resampling,
    cohort: pd.DataFrame,
    provenance: pd.DataFrame,
    **tables: pd.DataFrame,
) -> str:
    audits = []
    estimates, figures = ([tables[f"{name}_{kind}"] for name in ANALYSES] for kind in ("estimates", "figures"))
    for model, task, own in by_model_and_task(*estimates, *figures):
        results = dict(zip(ANALYSES, map(Results, own[: len(estimates)], own[len(estimates) :]), strict=True))
        audits.append({"model": model, "task": task, "findings": findings(results), **results})

    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "number": number,
        "interval": interval,
        "sentence": sentence,
        "base64": lambda png: base64.b64encode(png).decode(),
    }
    pages.tests["known"] = known
    pages.globals |= {"GAPS": GAPS, "LEVEL": LEVEL, "STATUSES": STATUSES}
    return pages.get_template("report.html").render(
        study=study,
        tasks=tasks,
        protocol=protocol,
        resampling=resampling,
        audits=audits,
        cohort=list(cohort.itertuples()),
        provenance=list(provenance.itertuples()),
        simulated=[name for name, task in tasks.items() if task.source.simulated],
        date=f"{datetime.now(UTC):%Y-%m-%d}",
        version=version("vlm-audit"),
    )
