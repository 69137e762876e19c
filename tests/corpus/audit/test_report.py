import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from corpus.audit import Audit, exhibits, findings, report_html
from corpus.audit.charts import paths
from pipelines.building import build


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def overlays(self):
        """The benchmark's line and the corpus's, for each leak."""
        lines = [fields for tag, fields in self.tags if tag == "path"]
        return [(line["d"], lines[i + 1]["d"]) for i, line in enumerate(lines) if "class" in line]


def test_a_built_corpus_shows_its_leak_over_the_benchmark_its_sentinel_and_its_recipe(tmp_path):
    random, stamps = np.random.default_rng(0), pd.date_range("2020-01-01", periods=120, freq="h", name="time")
    walk, other = random.normal(size=(2, 120)).cumsum(1)
    other[5] = -9999
    pd.DataFrame({"original": walk}, stamps).to_csv(tmp_path / "bench.csv")
    pd.DataFrame({"renamed": 3 * walk + 7, "other": other}, stamps).to_csv(tmp_path / "plant.csv")
    recipe = {
        "datasets": [{"source": tmp_path / "plant.csv", "domain": "energy"}],
        "exclude": [tmp_path / "bench.csv"],
        "keep_sentinels": True,
        "synthetic": {"series": 8, "length": 256, "families": ["composite", "industrial"]},
    }
    audit = Audit(build(tmp_path / "corpus", recipe))
    page = Page(report_html(audit))
    ((benchmark, ours),) = page.overlays()
    assert benchmark == ours == paths(walk)[0]
    for words in ("renamed", "bench/original", "energy", "composite-", "industrial-", "plant.csv"):
        assert words in page.text
    assert audit.corpus.fingerprint in page.text
    assert "plant (-9999 in 1 series)" in next(f for f in findings(audit) if f.kind == "sentinels").text()


def test_names_add_no_markup_and_the_page_needs_no_other_file(write, mixed):
    def page(name, folder):
        leak = mixed["b"][2] | {"item_id": name, "matched": name, "leak_transform": name}
        datasets = {name: [{"item_id": name, "freq": name}, leak], "synthetic": [{"family": name}]}
        about = {name: {"domain": name, "licence": name}}
        return Page(report_html(Audit(write(datasets, folder, about=about, recipe={name: name}))))

    name = "\"'><img src=x>{{7*7}}</pre>"
    odd, plain = page(name, "<b>"), page("name", "plain")
    assert [(tag, set(fields)) for tag, fields in odd.tags] == [
        (tag, set(fields)) for tag, fields in plain.tags
    ]
    assert name in odd.text
    links = [value for _, fields in odd.tags for key, value in fields.items() if key in ("src", "href")]
    assert {link.removeprefix("#") for link in links} == {f["id"] for _, f in odd.tags if "id" in f}
    assert not re.search(r"url\(|@import|https?:", odd.text)


@pytest.mark.parametrize(
    "datasets", [{"synthetic": [{}]}, {"a": [{"status": "constant", "tier": None}], "b": []}, {"a": [{}]}]
)
def test_a_corpus_of_one_kind_or_none_kept_has_a_page_that_says_unchecked(write, datasets):
    text = Page(report_html(Audit(write(datasets, checked=False)))).text
    assert "Unchecked" in text
    assert not re.search(r"\b(nan|None)\b", text.replace("None of the checks", ""))


def test_past_the_limit_the_datasets_share_the_leaks_drawn(write, mixed, monkeypatch):
    monkeypatch.setattr(exhibits, "MOST_LEAKS", 5)
    audit = Audit(write({"many": [mixed["b"][2]] * 20, "one": mixed["b"]}))
    assert [leak["dataset"] for leak in exhibits.Exhibits(audit).leaks()] == ["many"] * 4 + ["one"]
    page = Page(report_html(audit))
    assert len(page.overlays()) == 5
    assert "21 series matched" in page.text
    assert "5 are shown" in page.text


def test_histograms_put_the_edges_in_the_right_bins(write):
    rows = [{"length": 127, "entropy": 0.0}, {"length": 128, "entropy": 1.0, "tier": 5}, {"status": "leak"}]
    shown = exhibits.Exhibits(Audit(write({"a": rows})))
    assert shown.length_bins == range(6, 8)
    assert shown.histogram("length_bin", shown.length_bins) == [[1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0]]
    assert np.argwhere(shown.histogram("entropy_bin", range(25))).tolist() == [[0, 0], [24, 4]]


def test_a_line_breaks_at_gaps_and_survives_any_magnitude():
    assert paths(np.array([0, 1, np.nan, 2])) == ["M0 100l0 0 100-50M300 0l0 0"]
    assert paths(np.array([-1e308, 1e308])) == paths(np.array([1e9, 1e9 + 1])) == ["M0 100l0 0 300-100"]
    assert paths(np.array([7, 7])) == ["M0 50l0 0 300 0"]
    assert paths(np.array([np.nan])) == [""]


def test_the_report_replaces_no_file_unasked_and_stays_out_of_the_corpus(write, kairos_audit, tmp_path):
    corpus, report = write({"a": [{}]}), tmp_path / "report.html"
    report.write_text("mine")
    assert kairos_audit(corpus, "--html", report)[0] == 1
    assert report.read_text() == "mine"
    assert kairos_audit(corpus, "--html", report, "--overwrite")[0] == 0
    assert corpus.fingerprint in report.read_text()
    (tmp_path / "link").symlink_to(corpus.path)
    assert "is the input" in kairos_audit(corpus, "--html", tmp_path / "link" / "report.html")[2]
    assert not list(Path(corpus.path).rglob("*.html"))
