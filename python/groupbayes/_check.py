"""Comparing the models on held-out rows."""

import html
import json
from typing import Any

from . import _native
from ._arguments import Backend, Data, Decimal, Names, Path, to_flags, to_source, wanted_columns


class Check:
    """How well each model predicted. It prints as the command's tables, and shows as a report in a notebook."""

    summary: dict[str, Any]
    """The facts of the run, as `--summary` writes them."""
    report: str
    """A self-contained web page with charts."""

    def __init__(self, facts: str, text: str, report: str) -> None:
        self.summary, self._text, self.report = json.loads(facts), text, report

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """`raw`, `global`, then each model, with `name`, `rmse`, `log_score` and `coverage`."""
        return list(self.summary["candidates"])

    @property
    def best(self) -> str:
        """The name of the model that did best: by log score, or by error where that misleads."""
        return str(self.summary["best"])

    def write(self, path: Path) -> None:
        """Write the report."""
        _native.write_report(self.report, path)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # In a frame, the report's styles cannot reach the notebook.
        style = "width:100%;height:48rem;border:0;background:white"
        return f'<iframe sandbox title="groupbayes check" style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def check(
    data: Data,
    by: Names | None = None,
    value: str | None = None,
    *,
    holdout: Data | None = None,
    decimal: Decimal | None = None,
    backend: Backend | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
) -> Check:
    """Compare how well raw means and each model predict `holdout`, or else a repeatable fifth of the rows."""
    keywords, wanted = dict(locals()), wanted_columns(by, value)
    del keywords["data"], keywords["holdout"]
    held = None if holdout is None else to_source(holdout, wanted)
    return Check(*_native.check(to_source(data, wanted), held, to_flags(keywords)))
