from kmstream.inputs.history import (
    _MOST_STEPS,  # noqa: F401 FORWARD
    USUAL_STEP,  # noqa: F401 FORWARD
    PrometheusHistory,  # noqa: F401 FORWARD
    Tick,  # noqa: F401 FORWARD
    pages,  # noqa: F401 FORWARD
    points,  # noqa: F401 FORWARD
    step_of,  # noqa: F401 FORWARD
)
