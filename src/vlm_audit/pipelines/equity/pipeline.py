from kedro.pipeline import Node, Pipeline

from vlm_audit.pipelines.equity.figures import draw_equity
from vlm_audit.pipelines.equity.nodes import estimate_equity


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                estimate_equity,
                [
                    "predictions",
                    "params:study.seed",
                    "params:resampling",
                    "params:calibration",
                    "params:study.primary_signal",
                ],
                ["equity_estimates", "equity_curves"],
                name="estimate_equity",
            ),
            Node(draw_equity, ["equity_estimates", "equity_curves"], "equity_figures", name="draw_equity"),
        ]
    )
