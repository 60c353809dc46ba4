"""The added times as a bar chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

CASES = [
    "WSGI, memory",
    "ASGI, memory",
    "A view's limit, Flask",
    "A view's limit, FastAPI",
    "WSGI, Redis",
    "WSGI, Redis, three rates",
    "ASGI, Redis, 64 tasks",
]


def draw(added: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 7), layout="constrained")
    heights = [len(added[case]) for case in CASES]
    for case, axes in zip(
        CASES, figure.subplots(len(CASES), sharex=True, height_ratios=heights), strict=True
    ):
        times = added[case]
        colours = ["#0b7285" if name == "throttle" else "#adb5bd" for name in times]
        axes.bar_label(
            axes.barh(list(times), list(times.values()), color=colours), fmt="%.0f", padding=3
        )
        axes.set_title(case, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    axes.set_xlabel("Microseconds added to a request (less is better)")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "throttle"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
