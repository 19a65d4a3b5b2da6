from kedro.pipeline import Node, Pipeline

from vlm_audit.pipelines.confidence.nodes import read_imports, read_replies


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                read_imports,
                ["params:study.imports", "cases", "params:tasks"],
                ["imported_predictions", "imported_cohort"],
                name="read_imports",
            ),
            Node(
                read_replies,
                ["manifest", "responses", "cases", "imported_predictions", "params:tasks"],
                ["predictions", "provenance"],
                name="read_replies",
            ),
        ]
    )
