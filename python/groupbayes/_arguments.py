"""From Python's arguments to what the library takes. It alone checks them, so its messages are the command's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, cast


class ArrowStream(Protocol):
    """A table of pandas, Polars, pyarrow, DuckDB or any other library with the Arrow PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = ArrowStream | Path | Sequence[Path]
Names: TypeAlias = str | Sequence[str]
Prior: TypeAlias = Path | Mapping[str, float]
Model: TypeAlias = Literal["normal-gamma", "known-variance", "known-mean"]
Transform: TypeAlias = Literal["log", "log1p"]
Backend: TypeAlias = Literal["auto", "cpu", "gpu"]
Decimal: TypeAlias = Literal["point", "comma"]
Compression: TypeAlias = Literal["auto", "none", "snappy", "zstd", "gzip", "lz4", "brotli"]


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def to_flags(keywords: Mapping[str, object]) -> list[str]:
    """`None` and `False` leave a flag out, and a list repeats it."""
    flags = []
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if keyword == "prior" and not isinstance(value, str | os.PathLike | Mapping | None):
            raise TypeError(
                f"prior takes a name, a path or numbers by name, not {type(value).__name__}; "
                "to reuse a result's, write() it and pass the path"
            )
        if isinstance(value, bool):
            flags += [flag] * value
        elif isinstance(value, os.PathLike):
            # With a slash in it, a file's name cannot pass for a prior such as `learn`.
            flags.append(f"{flag}={os.path.join('.', value)}")
        elif isinstance(value, Mapping):
            flags.append(f"{flag}={','.join(f'{name}={number}' for name, number in value.items())}")
        else:
            flags += [f"{flag}={each}" for each in listed(value)]
    return flags


def wanted_columns(by: Names | None, value: str | None, stats: Sequence[str] | None = None) -> list[str]:
    """The columns that a fit reads, each once."""
    return list(dict.fromkeys((listed(by) or ["group"]) + (listed(stats) or [value or "value"])))


def to_source(data: Data | None, wanted: Sequence[str] = ()) -> ArrowStream | list[Path]:
    """A table or a list of paths. Frames are cut to the `wanted` columns, since the others may not convert to Arrow."""
    library = type(data).__module__.partition(".")[0]
    if wanted and library in ("pandas", "polars") and type(data).__name__ == "DataFrame":
        frame = cast(Any, data)
        data = frame[list(wanted)] if set(wanted) <= set(frame.columns) else frame
    if hasattr(data, "__arrow_c_stream__"):
        return cast(ArrowStream, data)
    paths = list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [] if data is None else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(f"expected paths, or a table with __arrow_c_stream__, not {type(data).__name__}")
    return cast(list[Path], paths)
