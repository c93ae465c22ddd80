"""The page of `check --report`, as a browser builds it."""

import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driver import SAMPLE, lacking, write_rows

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"
SECTIONS = ["The candidates", "Claimed against", "Raw against", "The prior", "Highest", "Lowest", "Unpooled"]
INERT_TAGS = "html head meta title style body h1 h2 p ul li code table thead tbody tr th td"
INERT_TAGS += " svg rect line polyline circle text"


class Page(HTMLParser):
    """The count of each tag, the text directly inside each, and all attributes."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.attributes, self.inside = Counter(), defaultdict(list), [], None
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.attributes += attrs
        self.inside = tag

    def handle_endtag(self, tag):
        self.inside = None

    def handle_data(self, data):
        self.text[self.inside].append(data.strip())


@pytest.fixture
def report(check, tmp_path):
    """Writes a report, opens it, and checks what holds for every page."""
    browser = shutil.which("chromium") or lacking("chromium on PATH", "GROUPBAYES_REQUIRE_BROWSER")

    def report(source, **columns):
        path = tmp_path / "page.html"
        summary = check(source, "--report", path, **columns)
        assert path.stat().st_size < 2_000_000
        flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
        dom = subprocess.run([browser, *flags, path.as_uri()], capture_output=True, text=True, check=True, timeout=120)
        page = Page(dom.stdout)
        assert all(found.startswith(start) for found, start in zip(page.text["h2"], SECTIONS, strict=True))
        assert page.tags["svg"] == 6 - page.text["p"].count("There are none.")
        assert {candidate["name"] for candidate in summary["candidates"]} <= {*page.text["td"]} & {*page.text["text"]}
        # Nothing can run or load, and every shape has a place.
        assert page.tags.keys() <= {*INERT_TAGS.split()}
        assert not [name for name, _ in page.attributes if re.search("^on|href|src|http-equiv", name)]
        assert not re.search(r"url\(|@import|NaN|\binf\b|214748364", str([page.attributes, page.text["style"]]))
        assert not {"NaN", "inf", "-inf"} & {*page.text["td"], *page.text["text"]}
        return page

    return report


def test_the_sample_has_every_chart(report):
    page = report(SAMPLE, by=["tailnum"], value="arr_delay")
    assert page.text["h1"] == ["arr_delay by tailnum"]
    assert (page.tags["svg"], page.tags["table"]) == (5, 4)
    assert page.tags["circle"] > 2000
    axes = {"claimed mass of the interval", "rows in the group", "% of groups", "mean, with its 95% interval"}
    assert axes <= {*page.text["text"]}


def test_markup_in_keys_and_names_stays_text(report, tmp_path):
    keys = ["<script>1</script>", "</text></svg><i>", "<img src=x>", "&lt;&amp;", "<!--", "]]></td>", "<b>wild"]
    by, value = "<u>", "</title><em>"
    groups = np.arange(700) % len(keys)
    values = np.random.default_rng(1).normal(groups) + 1e6 * (groups == 6)
    pq.write_table(pa.table({by: np.array(keys)[groups], value: values}), tmp_path / "rows.parquet")
    page = report(tmp_path / "rows.parquet", by=[by], value=value)
    assert page.tags["svg"] == 6
    assert page.text["h1"] == [f"{value} by {by}"]
    for tag in ("td", "text"):
        assert [key for key in keys if not any(key in text for text in page.text[tag])] == []


@pytest.mark.parametrize(("count", "length"), [(300_000, 100), (30, 150_000)])
def test_the_page_stays_small(report, tmp_path, count, length):
    groups = np.arange(max(3 * count, 600)) % count
    keys = pa.DictionaryArray.from_arrays(groups, [f"{group:x<{length}}" for group in range(count)])
    page = report(write_rows(tmp_path / "rows.parquet", keys, np.random.default_rng(1).normal(groups % 7)))
    assert page.tags["svg"] == 5


@pytest.mark.parametrize(
    ("count", "reshape", "unpooled"),
    [
        pytest.param(3, lambda groups, values: values, 0, id="three groups"),
        pytest.param(2, lambda groups, values: values, 2, id="all unpooled"),
        pytest.param(40, lambda groups, values: np.where(groups > 0, 5.0, values), 0, id="constant groups"),
        pytest.param(40, lambda groups, values: values + 1e9 * (groups < 2), 2, id="some unpooled"),
        pytest.param(40, lambda groups, values: values * 1e100, 0, id="1e100"),
    ],
)
def test_degenerate_data_still_renders(report, tmp_path, count, reshape, unpooled):
    groups = np.arange(30 * count) % count
    values = reshape(groups, np.random.default_rng(1).normal(groups % 3))
    page = report(write_rows(tmp_path / "rows.parquet", groups, values))
    assert page.text["h2"][-1] == f"Unpooled groups ({unpooled})"
