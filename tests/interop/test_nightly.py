"""The script in docs/nightly.sh, over several nights that do not all go well."""

import csv
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driver import BINARY, ROOT, Result, assert_summarises, with_binary_on_path

DAYS = ["2026-02-27", "2026-02-28", "2026-03-01", "2026-03-02"]
SPIKE_DAY, SPIKE = DAYS[2], 400.0


@pytest.fixture
def lake(tmp_path):
    rng, stores = np.random.default_rng(1), np.arange(1000) % 50
    for day in DAYS:
        units = rng.normal(100 + stores, 10)
        units[7] = SPIKE if day == SPIKE_DAY else units[7]
        folder = tmp_path / f"the lake/day={day}"
        folder.mkdir(parents=True)
        pq.write_table(pa.table({"store": stores, "units": units}), folder / "part-0.parquet")
    return tmp_path / "the lake"


def night(lake, work, day, dies=None):
    """Returns the script's status. With `dies`, it stops just before or after a step, as in ("after", "fit")."""
    env = with_binary_on_path()
    if dies:
        (when, step), stand_in = dies, lake.parent / "groupbayes"
        stop = f'[ "$1" != {step} ] || exit 9\n'
        real = '"$REAL" "$@" || exit\n'
        stand_in.write_text("#!/bin/sh\n" + (stop + real if when == "before" else real + stop))
        stand_in.chmod(0o755)
        env |= {"PATH": f"{stand_in.parent}:{env['PATH']}", "REAL": str(BINARY)}
    return subprocess.run(["sh", ROOT / "docs/nightly.sh", lake, work, day], env=env).returncode


def outputs(work):
    return {path.relative_to(work): path.read_bytes() for path in work.glob("*/*")}


def test_a_spike_raises_an_alert_and_every_row_counts_once(lake, tmp_path):
    work = tmp_path / "the work"
    assert [night(lake, work, day) for day in DAYS] == [0] * len(DAYS)
    alerts = {day: list(csv.DictReader((work / f"alerts/{day}.csv").read_text().splitlines())) for day in DAYS}
    assert alerts[DAYS[0]] == []
    assert all(len(rows) < 10 for rows in alerts.values())
    worst = min(alerts[SPIKE_DAY], key=lambda row: float(row["p_value"]))
    # Forty rows behind the estimate are those of the two days before.
    assert (worst["store"], float(worst["units"]), worst["n"]) == ("7", SPIKE, "40")
    last = Result(work / f"fits/{DAYS[-1]}.parquet", {})
    assert_summarises(last.table, pq.read_table(lake), ["store"], "units")
    assert "calibration" in last.footer

    before = outputs(work)
    assert [night(lake, work, day) for day in DAYS] == [0] * len(DAYS)
    assert outputs(work) == before


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["score", "fit"])
def test_a_retry_gives_what_an_untroubled_night_would(lake, tmp_path, when, step):
    calm, troubled = tmp_path / "calm", tmp_path / "troubled"
    for day in DAYS:
        assert night(lake, calm, day) == 0
        assert night(lake, troubled, day, dies=(when, step)) == (0 if (day, step) == (DAYS[0], "score") else 9)
        assert night(lake, troubled, day) == 0
    assert outputs(troubled) == outputs(calm)


def test_a_day_can_be_retried_after_the_next(lake, tmp_path):
    work = tmp_path / "work"
    assert [night(lake, work, day) for day in DAYS[:2]] == [0, 0]
    assert night(lake, work, SPIKE_DAY, dies=("after", "fit")) == 9
    assert night(lake, work, DAYS[3]) == 0
    before = outputs(work)
    assert night(lake, work, SPIKE_DAY) == 0
    assert before.items() < outputs(work).items()
    assert_summarises(pq.read_table(work / f"fits/{SPIKE_DAY}.parquet"), pq.read_table(lake), ["store"], "units")
