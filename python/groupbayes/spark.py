"""`fit` and `score` on Spark DataFrames. Spark moves the data and retries tasks; the library does the arithmetic."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, TypeAlias

try:
    import pyarrow as pa
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame
    from pyspark.sql import functions as sql
    from pyspark.sql.types import BooleanType, DoubleType, LongType, StructField, StructType
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(f"{missing}; install groupbayes[spark]", name=missing.name) from missing

from . import _native
from ._arguments import ArrowStream, Backend, Model, Names, Path, Prior, Transform, listed, to_flags, wanted_columns
from .errors import DataError, UsageError

__all__ = ["fit", "score", "summary"]

_Batches: TypeAlias = Iterator[pa.RecordBatch]

# The key of a result's facts in the metadata of its last column, which Spark keeps in its Parquet files and tables.
_FACTS = "groupbayes"
# Rows that a task scores at a time.
_SCORED_ROWS = 1 << 18
_SPARK_TYPES = {pa.float64(): DoubleType(), pa.int64(): LongType(), pa.bool_(): BooleanType()}


def fit(
    df: DataFrame,
    by: Names | None = None,
    value: str | None = None,
    *,
    model: Model | None = None,
    prior: Prior | None = None,
    prior_by: Names | None = None,
    sd: float | None = None,
    mean: float | None = None,
    transform: Transform | None = None,
    quantiles: float | Sequence[float] | None = None,
    level: float | None = None,
    threshold: float | None = None,
    columns: Names | None = None,
    stats: Sequence[str] | None = None,
    backend: Backend | None = None,
    memory_limit: int | str | None = None,
    **refused: object,
) -> DataFrame:
    """Like `groupbayes.fit`. It reads `df` once, now, and returns a cached frame, which `unpersist()` frees."""
    keywords = dict(locals())
    del keywords["df"], keywords["refused"]
    if refused:
        raise UsageError(f"groupbayes.spark.fit does not take {', '.join(refused)}")
    flags = to_flags(keywords)
    job = _native.Job(flags)

    # A run without rows finds mistakes before any task starts, and gives each step's columns.
    footer = job.prepare(_no_rows(df))
    rows = df.select([_column(name).alias(name) for name in wanted_columns(by, value, stats)])
    no_summaries = job.summarize(_no_rows(rows))
    keys = [StructField(field.name, field.dataType) for field in rows.schema.fields[: len(json.loads(footer)["by"])]]
    summary_schema = _schema(keys, no_summaries)
    result_schema = _schema(keys, job.estimates(no_summaries, footer))

    # The prior's file is the driver's business, so tasks are told of the transform that it brings.
    if "prior" in json.loads(footer):
        flags = to_flags(keywords | {"prior": None, "transform": json.loads(footer).get("transform")})
    partial = _map(rows, summary_schema, lambda part: _task_job(flags).summarize(part))
    shuffled = partial.repartition(_column(partial.columns[-1]))
    groups = _map(shuffled, summary_schema, lambda part: _task_job(flags).merge(part)).persist()
    try:
        survey, notes = _Survey(groups), list[str]()
        if "prior" not in json.loads(footer):
            footer, notes = job.learn(survey, _segments(groups, listed(prior_by), flags), footer)
        shared = json.loads(footer) | {"groups": survey.count, "notes": notes}
        result = _map(groups, result_schema, lambda part: _task_job(flags).estimates(part, footer))
        *first, last = result.columns
        result = result.select(*map(_column, first), _column(last).alias(last, metadata={_FACTS: json.dumps(shared)}))
        try:
            result.persist().count()
        except BaseException:
            result.unpersist()
            raise
        return result
    finally:
        groups.unpersist()


def summary(result: DataFrame) -> dict[str, Any]:
    """The footer's keys, such as `prior`, with `groups` and `notes`, of a frame that `fit` returned."""
    for field in result.schema.fields:
        if _FACTS in field.metadata:
            return dict(json.loads(field.metadata[_FACTS]))
    raise DataError("the frame has no prior; it must come from groupbayes.spark.fit, and keep its last column")


def score(
    df: DataFrame, fit: DataFrame | Path, *, below: float | None = None, backend: Backend | None = None
) -> DataFrame:
    """Like `Result.score`, but lazy and in no particular order.

    `fit` is a frame from `groupbayes.spark.fit`, or the path of a Parquet result from one machine.
    """
    if isinstance(fit, str | os.PathLike):
        footer, fit = _native.read_footer(fit), df.sparkSession.read.parquet(os.fspath(fit))
    else:
        footer = json.dumps(summary(fit))
    flags, by = to_flags({"below": below, "backend": backend}), json.loads(footer)["by"]
    no_scores, _ = _native.score(_no_rows(df), _no_rows(fit), footer, flags)

    # Each row gets its group's estimates as one more column, which is null for an unseen group.
    carried = f"estimates_{uuid.uuid4().hex}"
    needed = [name for name in fit.columns if name in by or _is_needed_to_score(name)]
    estimates = fit.select(sql.struct(*map(_column, needed)).alias(carried))
    same_keys = reduce(Column.__and__, (_column(key).eqNullSafe(sql.col(carried).getField(key)) for key in by))

    def score_part(batches: _Batches) -> _Batches:
        for joined in _gathered(batches):
            known = pa.Table.from_struct_array(joined[carried].drop_null())
            distinct = known.group_by(needed, use_threads=False).aggregate([])
            scores, _ = _native.score(joined.drop_columns(carried), distinct, footer, [*flags, _task_threads()])
            yield from pa.RecordBatchReader.from_stream(scores)

    return _map_batches(df.join(estimates, same_keys, "left"), _schema(df.schema.fields, no_scores), score_part)


class _Survey:
    """What learning asks of the groups: their number, a sample of bounded size, and sums over all of them."""

    def __init__(self, groups: DataFrame) -> None:
        self.count = groups.count()
        self._groups = groups.select([_column(name) for name in groups.columns[-4:]]).toDF("n", "mean", "m2", "hash")

    def sample(self, bound: int) -> ArrowStream:
        chosen = self._groups.where((sql.col("hash") <= bound) & (sql.col("n") > 0)).toArrow()
        sample: ArrowStream = chosen.sort_by("hash").drop_columns("hash")
        return sample

    def tally(self, screen: str) -> list[str]:
        return _collect(self._groups.drop("hash"), lambda part: [_native.tally(part, screen)])


def _segments(groups: DataFrame, prior_by: list[str], flags: list[str]) -> list[str]:
    if not prior_by:
        return []
    together = groups.repartition(*map(_column, prior_by))
    return sorted(_collect(together, lambda part: _task_job(flags).segments(part)))


def _map(df: DataFrame, schema: StructType | str, step: Callable[[ArrowStream], ArrowStream]) -> DataFrame:
    """Apply `step` to each partition that has rows."""

    def apply(batches: _Batches) -> _Batches:
        if (first := next(batches, None)) is not None:
            part = pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
            yield from pa.RecordBatchReader.from_stream(step(part))

    return _map_batches(df, schema, apply)


def _map_batches(df: DataFrame, schema: StructType | str, step: Callable[[_Batches], _Batches]) -> DataFrame:
    """`mapInArrow`, which by itself fails on names with dots or backticks."""
    names = df.columns

    # Spark would answer an equal plan from its cache, even if the files under it had been replaced since.
    def apply(batches: Iterable[pa.RecordBatch], _unique: str = uuid.uuid4().hex) -> _Batches:
        return step(batch.rename_columns(names) for batch in batches)

    return df.toDF(*(f"c{place}" for place in range(len(names)))).mapInArrow(apply, schema)


def _collect(df: DataFrame, step: Callable[[ArrowStream], list[str]]) -> list[str]:
    answers = _map(df, "answer string", lambda part: pa.table({"answer": pa.array(step(part), pa.string())}))
    return [row.answer for row in answers.collect()]


def _gathered(batches: _Batches) -> Iterator[pa.Table]:
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += batch.num_rows
        if rows >= _SCORED_ROWS:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held)


def _is_needed_to_score(name: str) -> bool:
    """Whatever prefix a transform has given it, or suffix a clash with a key."""
    return name.removeprefix("log_").replace("_value", "") in ("n", "mean", "sd", "pooled")


def _task_threads() -> str:
    context = TaskContext.get()
    return f"--threads={context.cpus() if context else 1}"


def _task_job(flags: list[str]) -> _native.Job:
    return _native.Job([*flags, _task_threads()])


def _column(name: str) -> Column:
    """A column whose name may hold dots and backticks."""
    return sql.col("`" + name.replace("`", "``") + "`")


def _no_rows(df: DataFrame) -> pa.Table:
    return df.limit(0).toArrow()


def _schema(first: Sequence[StructField], table: ArrowStream) -> StructType:
    """The schema of a table that begins with these fields and goes on with ours."""
    added = list(pa.RecordBatchReader.from_stream(table).schema)[len(first) :]
    return StructType([*first, *(StructField(field.name, _SPARK_TYPES[field.type]) for field in added)])
