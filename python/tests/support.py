import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
from polars.testing import assert_frame_equal

ROOT = Path(__file__).parents[2]
FLIGHTS = ROOT / "data" / "flights.parquet"
COMMAND = Path(sys.executable).with_name("groupbayes")


def command(*arguments):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)


def assert_same(found, expected, order, tolerance=1e-11):
    """Two tables are equal but for the order of their rows, and rounding."""
    found, expected = (pl.DataFrame(pa.table(table)).sort(order) for table in (found, expected))
    assert_frame_equal(found, expected, rel_tol=tolerance, abs_tol=tolerance)


def run_examples(page, folder, monkeypatch):
    """Run a page's Python blocks, which make their own assertions, as one script."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    (folder / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(folder)
    exec(compile("\n".join(blocks), page, "exec"), {})
