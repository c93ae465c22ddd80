"""Fitting, and the tables that come of it."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import (
    Backend,
    Compression,
    Data,
    Decimal,
    Model,
    Names,
    Path,
    Prior,
    Transform,
    to_flags,
    to_source,
    wanted_columns,
)

if TYPE_CHECKING:
    import pandas

PREVIEW_ROWS = 10


class Table:
    """Arrow columns in memory. `polars.DataFrame`, `pyarrow.table` and DuckDB take them without a copy."""

    def __init__(self, batches: _native.Batches, facts: str) -> None:
        self._batches, self._facts = batches, facts

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The facts of the run, as `--summary` writes them."""
        return dict(json.loads(self._facts))

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._batches.columns()

    def to_pandas(self) -> pandas.DataFrame:
        """A pandas frame. It needs pandas and pyarrow."""
        import pyarrow

        frame: pandas.DataFrame = pyarrow.table(self).to_pandas()
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batches.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._batches)

    def _describe(self, *headings: str) -> str:
        notes = [f"note: {note}" for note in self.summary.get("notes", [])]
        more = [f"… and {len(self) - PREVIEW_ROWS:,} more"] if len(self) > PREVIEW_ROWS else []
        return "\n".join([*headings, *notes, self._batches.preview(PREVIEW_ROWS), *more])


class Scores(Table):
    """Rows in their input order, with `expected`, `p_value`, `log_density` and `n` added."""

    def __repr__(self) -> str:
        return self._describe(f"Scores: {len(self):,} of {self.summary['rows']:,} rows")


class Result(Table):
    """One row of estimates for each group, and the prior behind them."""

    @property
    def prior(self) -> dict[str, float] | None:
        """The overall prior's numbers by name. A result without groups may have none."""
        return self.summary.get("prior")

    def write(self, path: Path, *, compression: Compression | None = None) -> None:
        """Write a `.parquet` or `.csv` file atomically, on disk or on S3. Only Parquet keeps the prior."""
        _native.write(self._batches, self._facts, path, to_flags({"compression": compression}))

    def score(
        self,
        data: Data,
        *,
        below: float | None = None,
        decimal: Decimal | None = None,
        backend: Backend | None = None,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> Scores:
        """Say how surprising each new row is. `below` keeps only the rows with a smaller `p_value`."""
        keywords = dict(locals())
        del keywords["self"], keywords["data"]
        return Scores(*_native.score(to_source(data), self._batches, self._facts, to_flags(keywords)))

    def __repr__(self) -> str:
        model, value, by = (self.summary[key] for key in ("model", "value", "by"))
        prior = ", ".join(f"{name}={number:.4g}" for name, number in (self.prior or {}).items()) or "none"
        return self._describe(f"Result: {len(self):,} groups of {value} by {', '.join(by)}", f"{model} prior: {prior}")


def fit(
    data: Data | None = None,
    by: Names | None = None,
    value: str | None = None,
    *,
    model: Model | None = None,
    prior: Prior | None = None,
    prior_by: Names | None = None,
    sd: float | None = None,
    mean: float | None = None,
    transform: Transform | None = None,
    calibrate: bool = False,
    quantiles: float | Sequence[float] | None = None,
    level: float | None = None,
    threshold: float | None = None,
    columns: Names | None = None,
    sort: bool = False,
    stats: Sequence[str] | None = None,
    decimal: Decimal | None = None,
    state: Path | None = None,
    discount: float | None = None,
    periods: float | None = None,
    new_rows: bool = False,
    backend: Backend | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
) -> Result:
    """Estimate each group's mean, spread and next value.

    `data` is a path, a list of paths, or a table with `__arrow_c_stream__`; with a `state` it may be left out. `by`
    names the key columns and `value` the column of numbers. `prior` is "learn", "evidence", numbers by name, or the
    path of an earlier result. Each keyword is the flag of that name in `groupbayes fit --help`, and has its default.
    """
    keywords = dict(locals())
    del keywords["data"]
    result = Result(*_native.fit(to_source(data, wanted_columns(by, value, stats)), to_flags(keywords)))
    if calibrate and len(result) and "calibration" not in result.summary:
        warnings.warn("the result is not calibrated: too few usable rows could be read again", stacklevel=2)
    return result


def load(path: Path) -> Result:
    """Read a Parquet result into memory. Its `summary` holds only the keys of the file's footer."""
    return Result(*_native.load(path))
