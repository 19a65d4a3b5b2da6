from kedro.pipeline import Node, Pipeline

from vlm_audit.pipelines.calibration.figures import draw_calibration
from vlm_audit.pipelines.calibration.nodes import estimate_calibration


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                estimate_calibration,
                ["predictions", "params:study.seed", "params:resampling", "params:calibration"],
                ["calibration_estimates", "calibration_curves"],
                name="estimate_calibration",
            ),
            Node(
                draw_calibration,
                ["calibration_estimates", "calibration_curves"],
                "calibration_figures",
                name="draw_calibration",
            ),
        ]
    )
