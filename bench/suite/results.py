"""The figures of every run, their statistics, and their form as JSON."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .catalogue import TWIN


@dataclass
class Results:
    setup: dict[str, str] = field(default_factory=dict)
    # By "workload/case", then by figure: one value for each round.
    runs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    # By "workload/case": why a run failed. Such a case has no figures, whatever its other rounds gave.
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, workload: str, case: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.runs.setdefault(f"{workload}/{case}", {}).setdefault(name, []).append(float(f"{value:.5g}"))

    def values(self, workload: str, case: str, figure: str) -> list[float]:
        key = f"{workload}/{case}"
        return [] if key in self.failures else self.runs.get(key, {}).get(figure, [])

    def median(self, workload: str, case: str, figure: str) -> float | None:
        values = self.values(workload, case, figure)
        return statistics.median(values) if values else None

    def ratio(self, workload: str, case: str, baseline: str, figure: str) -> float | None:
        above, below = self.median(workload, case, figure), self.median(workload, baseline, figure)
        return above / below if above is not None and below else None

    def spread(self, workload: str, baseline: str, figure: str) -> float | None:
        """How far the baseline's two runs of a round lie apart, as the median over the rounds: 0.1 is 10%."""
        pairs = zip(self.values(workload, baseline, figure), self.values(workload, baseline + TWIN, figure))
        gaps = [abs(math.log(first / second)) for first, second in pairs if first > 0 and second > 0]
        return math.expm1(statistics.median(gaps)) if gaps else None

    def generator_was_limit(self, workload: str, case: str) -> bool:
        """In most rounds."""
        return (self.median(workload, case, "generator_was_limit") or 0) > 0.5

    def replace_workloads(self, newer: "Results") -> None:
        """Takes whole workloads, since runs that were not interleaved cannot be compared."""
        replaced = tuple({key.partition("/")[0] + "/" for key in [*newer.runs, *newer.failures]})
        self.runs = {key: value for key, value in self.runs.items() if not key.startswith(replaced)} | newer.runs
        self.failures = {key: why for key, why in self.failures.items() if not key.startswith(replaced)}
        self.failures |= newer.failures
        self.setup = self.setup or newer.setup
        if changed := [text for name, text in newer.setup.items() if self.setup.get(name) != text]:
            self.setup["Apart: " + ", ".join(sorted(name.rstrip("/") for name in replaced))] = "; ".join(changed)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), ensure_ascii=False) + "\n", encoding="utf-8")

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_bytes()))
