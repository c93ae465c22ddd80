import signal
import subprocess
import sys
import threading

import polars as pl
import pyarrow as pa
import pytest

import groupbayes
from support import COMMAND, FLIGHTS, command

BATCH = pa.record_batch({"group": [1, 2] * 5000, "value": range(10_000)})


@pytest.mark.parametrize(
    ("path", "keywords", "kind"),
    [
        (FLIGHTS, {"value": "arr_dealy"}, groupbayes.DataError),
        (FLIGHTS, {"transform": "log"}, groupbayes.DataError),
        (FLIGHTS, {"level": 2}, groupbayes.UsageError),
        (FLIGHTS, {"model": "poisson"}, groupbayes.UsageError),
        (FLIGHTS.with_name("absent.parquet"), {}, FileNotFoundError),
    ],
)
def test_errors_have_the_messages_of_the_command(path, keywords, kind):
    keywords = {"by": "dest", "value": "arr_delay"} | keywords
    with pytest.raises(kind) as caught:
        groupbayes.fit(path, **keywords)
    done = command("fit", path, *(f"--{name}={value}" for name, value in keywords.items()))
    assert isinstance(caught.value, groupbayes.Error)
    assert done.stderr.startswith(f"error: {caught.value}\n")
    assert done.returncode == (2 if kind is groupbayes.UsageError else 1)


def test_what_is_no_table_is_refused():
    for data in (7, {"group": [1]}, [[1, 2]]):
        with pytest.raises(TypeError, match="expected paths"):
            groupbayes.fit(data)
    with pytest.raises(groupbayes.DataError, match="not a usable table"):
        groupbayes.fit(pl.Series([1.0]))


def test_a_result_is_no_prior():
    with pytest.raises(TypeError, match=r"not Result; .* pass the path$"):
        groupbayes.fit(BATCH, prior=groupbayes.fit(BATCH))


def test_a_missing_calibration_is_warned_of():
    with pytest.warns(UserWarning, match="not calibrated"):
        groupbayes.fit(BATCH[:50], calibrate=True)


def test_a_stream_that_breaks_gives_no_result():
    def batches():
        yield BATCH
        raise RuntimeError("the line went dead")

    with pytest.raises(groupbayes.DataError, match="the line went dead"):
        groupbayes.fit(pa.RecordBatchReader.from_batches(BATCH.schema, batches()))


def test_ctrl_c_stops_an_endless_fit_while_other_threads_run():
    reading = threading.Event()

    def endless():
        while True:
            yield BATCH
            reading.set()

    def interrupt():
        reading.wait()
        signal.raise_signal(signal.SIGINT)

    # A job in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        groupbayes.fit(pa.RecordBatchReader.from_batches(BATCH.schema, endless()))
    signal.signal(signal.SIGINT, before)
    assert len(groupbayes.fit(BATCH)) == 2


@pytest.mark.parametrize("launcher", [[COMMAND], [sys.executable, "-m", "groupbayes"]])
def test_ctrl_c_ends_the_command_and_leaves_no_file(launcher, tmp_path):
    with subprocess.Popen(
        [*launcher, "fit", "-", "-o", tmp_path / "fit.parquet"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so the command is reading once this returns.
        process.stdin.write(b"group,value\n" + b"a,1\n" * 100_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (-signal.SIGINT, b"")
    assert not list(tmp_path.iterdir())
