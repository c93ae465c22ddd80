"""Time groupbayes and its peers on one job."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Contest:
    """One job, as groupbayes arguments and as peers named "BASELINE TOOL". A baseline is its fastest tool."""

    arguments: list[str | Path]
    peers: dict[str, Callable[[], object]]
    out: Path
    reset: Callable[[], object] = lambda: None
    """Untimed, before every run."""
    setup: list[list[str | Path]] = field(default_factory=list)
    """Untimed groupbayes commands that run once, first."""


def run_groupbayes(command: list[str | Path], summary: Path) -> dict[str, Any]:
    """Timed as a whole process."""
    launcher: list[str | Path] = [sys.executable, "-I", "-S", Path(__file__).with_name("measure.py")]
    seconds, peak = subprocess.check_output([*launcher, *command, "--quiet", "--summary", summary]).split()
    facts = json.loads(summary.read_text())
    return {
        "seconds": float(seconds),
        "peak_rss_bytes": int(peak),
        "stages": facts["seconds"],
        **{name: facts.get(name) for name in ("rows", "groups", "backend")},
    }


def race(contest: Contest, binary: Path | None, flags: list[str], runs: int) -> dict[str, Any]:
    """Median times. The sides take turns, so that a noisy minute hits all of them; the first round warms up."""

    def reset() -> None:
        contest.out.unlink(missing_ok=True)
        contest.reset()

    if binary:
        for arguments in contest.setup:
            subprocess.run([binary, *arguments, "--quiet"], check=True, stdout=subprocess.DEVNULL)
    times: dict[str, list[float]] = {name: [] for name in contest.peers}
    ours = []
    for _ in range(runs + 1):
        for name, peer in contest.peers.items():
            reset()
            start = time.perf_counter()
            peer()
            times[name].append(time.perf_counter() - start)
        if binary:
            reset()
            command = [binary, *contest.arguments, "-o", contest.out, *flags]
            ours.append(run_groupbayes(command, contest.out.with_name("summary.json")))

    peers = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    baselines: dict[str, float] = {}
    for name, seconds in peers.items():
        baseline = name.split()[0]
        baselines[baseline] = min(seconds, baselines.get(baseline, seconds))
    result: dict[str, Any] = {"peers": peers, "baselines": baselines}
    if ours:
        # One whole run, so that its stages add up; of two middle runs, the slower.
        middle = sorted(ours[1:], key=lambda run: run["seconds"])[runs // 2]
        result["groupbayes"] = middle | {"peak_rss_bytes": max(run["peak_rss_bytes"] for run in ours)}
        result["speedups"] = {name: seconds / middle["seconds"] for name, seconds in baselines.items()}
    return result
