"""Keeping what is private from kedro-viz, since `kedro viz build` publishes all that it is given."""

import traceback
from typing import Any

from kedro.pipeline import Pipeline

# No other setting is shown. The rest can hold case ids, paths, addresses and a vendor's options.
SHOWN = {"protocol", "resampling", "calibration", "deferral", "verdicts", "study.seed", "study.primary_signal"}


def is_asking() -> bool:
    """Whether kedro-viz is the caller. It runs no hook of the project, so nothing else tells."""
    return any(_is_its(frame.f_globals.get("__name__", "")) for frame, _ in traceback.walk_stack(None))


def without_private_settings(pipeline: Pipeline) -> Pipeline:
    """The same graph, to look at. The catalog has a stand-in for each private setting."""
    settings = {name.removeprefix("params:") for name in pipeline.inputs() if name.startswith("params:")}
    private = [name for name in settings if not SHOWN & {name, name.partition(".")[0]}]
    return Pipeline(pipeline, parameters={name: f"{name} (private)" for name in private})


def stop_recording(hooks: Any) -> None:
    """Its hooks keep a failed run's message, which names cases, and row counts that it shows for any study."""
    for plugin in hooks.get_plugins():
        if _is_its(type(plugin).__module__):
            hooks.unregister(plugin)


def _is_its(module: str) -> bool:
    return module.partition(".")[0] == "kedro_viz"
