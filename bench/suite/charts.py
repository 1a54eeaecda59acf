"""Results as SVG charts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore
from matplotlib.figure import Figure  # type: ignore

from .catalogue import BROKERS, BY_NAME, CPU, DELIVERIES, IDLE_RSS, P50, P99, PERCENTILES, RATE, SYSTEM_NAMES, Case
from .results import Results
from .tables import number

# From Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLOURS = {"mxd": "#0072b2", "multiplexer": "#cc79a7", "nats": "#e69f00", "valkey": "#d55e00", "zenoh": "#56b4e9",
           "zeromq": "#009e73", "relay": "#aaaaaa"}
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "mxd", "font.size": 9, "axes.spines.top": False,
         "axes.spines.right": False, "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]}
PEERS = BROKERS[1:]
KEPT_UP = 0.9  # Of the rate offered.


@dataclass(frozen=True)
class Panel:
    workload: str
    figure: str
    unit: str
    cases: tuple[str, ...] = ("mxd", *PEERS, "relay")


BAR_CHARTS = {
    "headline": ("One broker core", (
        Panel("stream-100", RATE, "messages a second"),
        Panel("stream-1k", RATE, "messages a second"),
        Panel("stream-64k", RATE, "messages a second"),
        Panel("fan-out", DELIVERIES, "deliveries a second"),
        Panel("mixed", RATE, "messages a second"),
        Panel("round-trip", P50, "median µs, less is better", ("mxd-polling", "mxd", *PEERS, "relay-polling")),
    )),
    "cost": ("What the broker spends, less is better", (
        *(Panel(name, CPU, "CPU ns a message", ("mxd-sleeping", *PEERS, "relay"))
          for name in ("stream-100", "stream-1k", "stream-64k", "fan-out", "mixed")),
        Panel("idle", IDLE_RSS, "resident bytes a connection"),
    )),
}


def short_label(case: Case) -> str:
    manner = {"polling": ", polling", "sleeping": ", no polling"}
    return SYSTEM_NAMES[case.system].removeprefix("byte ") + manner.get(case.name.rpartition("-")[2], "")


def cases_of(panel: Panel, results: Results) -> list[Case]:
    by_name = {case.name: case for case in BY_NAME[panel.workload].cases}
    return [by_name[name] for name in panel.cases
            if name in by_name and results.values(panel.workload, name, panel.figure)]


def draw_bars(axes: Any, panel: Panel, results: Results) -> None:
    cases = cases_of(panel, results)
    widest = 0.0
    for row, case in enumerate(cases):
        values = results.values(panel.workload, case.name, panel.figure)
        median = results.median(panel.workload, case.name, panel.figure) or 0
        limited = panel.figure in (RATE, DELIVERIES) and results.generator_was_limit(panel.workload, case.name)
        mark = " †" if limited else ""
        axes.barh(row, median, height=0.7, color=COLOURS[case.system])
        axes.plot([min(values), max(values)], [row, row], color="#222222", linewidth=0.8)
        axes.annotate(number(median) + mark, (max(values), row), (4, 0), textcoords="offset points", va="center")
        widest = max(widest, *values)
    axes.set_yticks(range(len(cases)), [short_label(case) for case in cases])
    axes.set(xlim=(0, 1.4 * widest or 1), ylim=(len(panel.cases) - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)
    title = "10,000 idle connections" if panel.figure == IDLE_RSS else BY_NAME[panel.workload].title
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", pad=16)
    axes.text(0, 1.03, panel.unit, transform=axes.transAxes, color="#555555")


def bar_chart(title: str, panels: tuple[Panel, ...], results: Results) -> Any:
    drawn = [panel for panel in panels if cases_of(panel, results)]
    if not drawn:
        return None
    rows = (len(drawn) + 2) // 3
    figure = Figure(figsize=(10, 0.7 + 2.2 * rows), layout="constrained")
    for index, panel in enumerate(drawn):
        draw_bars(figure.add_subplot(rows, 3, index + 1), panel, results)
    figure.suptitle(title, fontsize=12, fontweight="bold")
    figure.supxlabel("Bars are medians and lines span all rounds. The relay only copies bytes."
                     + (" † The generator was the limit." if drawn[0].figure != CPU else ""),
                     fontsize=8, color="#555555")
    return figure


def latency_chart(results: Results) -> Any:
    workloads = [BY_NAME[name] for name in ("paced", "round-trip")
                 if any(results.values(name, case.name, P50) for case in BY_NAME[name].cases)]
    if not workloads:
        return None
    figure = Figure(figsize=(10, 4), layout="constrained")
    for index, workload in enumerate(workloads):
        axes = figure.add_subplot(1, len(workloads), index + 1)
        for case in workload.cases:
            if results.values(workload.name, case.name, P50):
                axes.plot([name.removesuffix("_us") for name in PERCENTILES],
                          [results.median(workload.name, case.name, name) for name in PERCENTILES],
                          label=short_label(case), color=COLOURS[case.system], marker="o", markersize=3,
                          linestyle="--" if case.name.endswith("-polling") else "-")
        axes.set(yscale="log", ylabel="µs, less is better")
        axes.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_formatter("")
        axes.grid(axis="y", color="#e5e5e5")
        axes.set_title(workload.title, loc="left", fontsize=10, fontweight="bold")
        axes.legend(frameon=False, loc="upper left")
    return figure


def up_to_saturation(system: str, results: Results) -> tuple[list[Case], bool]:
    """The cases of `load` up to the first in which the system fell behind, and whether there is such a one."""
    cases = []
    for case in BY_NAME["load"].cases:
        if case.system == system and (rate := results.median("load", case.name, RATE)):
            cases.append(case)
            if rate < KEPT_UP * case.offered:
                return cases, True
    return cases, False


def load_chart(results: Results) -> Any:
    curves = {system: curve for system in BROKERS if (curve := up_to_saturation(system, results))[0]}
    if not curves:
        return None
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, percentile in zip(panels, (P50, P99, "p99.9_us")):
        for system, (cases, saturated) in curves.items():
            rates = [case.offered for case in cases]
            latencies = [results.median("load", case.name, percentile) for case in cases]
            axes.plot(rates, latencies, label=SYSTEM_NAMES[system], color=COLOURS[system], marker="o", markersize=3)
            if saturated:
                axes.plot(rates[-1], latencies[-1], color=COLOURS[system], marker="x", markersize=8)
        axes.set(xscale="log", yscale="log", xlabel="messages offered a second")
        axes.xaxis.set_major_formatter(matplotlib.ticker.EngFormatter())
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.grid(color="#e5e5e5")
        axes.set_title(percentile.removesuffix("_us"), loc="left", fontsize=10, fontweight="bold")
    panels[0].set_ylabel("µs, less is better")
    panels[-1].legend(frameon=False, loc="lower right", ncols=2)
    figure.suptitle("Latency against load: 100 B, one way, one broker core", fontsize=12, fontweight="bold")
    figure.supxlabel(f"× marks the first rate of which a system carried less than {KEPT_UP:.0%}.", fontsize=8,
                     color="#555555")
    return figure


def write_charts(results: Results, folder: Path) -> None:
    """Writes those that the results have figures for, and removes the others."""
    with matplotlib.rc_context(STYLE):
        figures = {name: bar_chart(title, panels, results) for name, (title, panels) in BAR_CHARTS.items()}
        for name, figure in (figures | {"latency": latency_chart(results), "load": load_chart(results)}).items():
            if figure is None:
                (folder / f"{name}.svg").unlink(missing_ok=True)
            else:
                figure.savefig(folder / f"{name}.svg", facecolor="white", metadata={"Date": None})
