"""Figures for reports, made without pyplot, whose global state is not safe in a task's thread."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.figure import Figure

from simyard.runtime.reports import Picture, Report

_matplotlib_lock = threading.Lock()  # Matplotlib's text layout is shared between figures.


@contextmanager
def plot(report: Report, caption: str, *, width_in: float = 9.0, height_in: float = 3.2) -> Iterator[Figure]:
    """Yield an empty figure of the given size [in], and add it to `report` as a PNG when the block ends."""
    with _matplotlib_lock:
        figure = Figure(figsize=(width_in, height_in), dpi=100, layout="constrained")
        yield figure
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        png = io.BytesIO()
        figure.savefig(png, format="png")
    report.add(Picture(caption=caption, content=png.getvalue()))
