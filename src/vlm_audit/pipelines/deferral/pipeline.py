from kedro.pipeline import Node, Pipeline

from vlm_audit.pipelines.deferral.figures import draw_deferral
from vlm_audit.pipelines.deferral.nodes import estimate_deferral


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                estimate_deferral,
                ["predictions", "params:study.seed", "params:resampling", "params:deferral"],
                ["deferral_estimates", "deferral_curves"],
                name="estimate_deferral",
            ),
            Node(draw_deferral, ["deferral_estimates", "deferral_curves"], "deferral_figures", name="draw_deferral"),
        ]
    )
