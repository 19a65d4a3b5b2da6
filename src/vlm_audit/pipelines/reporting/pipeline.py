from kedro.pipeline import Node, Pipeline

from vlm_audit.pipelines.reporting.nodes import ANALYSES, write_report


def create_pipeline() -> Pipeline:
    results = [f"{analysis}_{kind}" for analysis in ANALYSES for kind in ("estimates", "figures")]
    inputs = {name: name for name in ["cohort", "provenance", *results]}
    settings = {name: f"params:{name}" for name in ("study", "tasks", "protocol", "resampling")}
    return Pipeline([Node(write_report, inputs | settings, "report", name="write_report")])
