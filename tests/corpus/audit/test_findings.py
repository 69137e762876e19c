import pytest

from benchmarks.corpus.large_corpus import generate
from corpus import Corpus
from corpus.audit import FINDING_KINDS, Audit, findings, summary
from corpus.audit.text import compact, times

ALL_TIERS = [{"tier": tier} for tier in range(1, 6)]
SOUND = dict.fromkeys("abc", ALL_TIERS)
CASES = {
    "no-draws": ({"about": {name: {"weight": 0} for name in SOUND}}, SOUND, "cannot be trained on"),
    "unchecked": ({"checked": False}, SOUND, "not checked against any benchmark"),
    "related": ({}, SOUND | {"c": [*ALL_TIERS, {"status": "leak"}]}, "c (1 leaked, 5 kept)"),
    "dominant": ({"about": {"c": {"weight": 8}}}, SOUND, "c (80.0%)"),
    "repeats": ({}, dict.fromkeys("ab", ALL_TIERS * 20) | {"c": [{"length": 1000}]}, "c (340x)"),
    "empty-tier": (
        {},
        {"a": [{"tier": 1}, {"tier": 4}], "synthetic": [{}] * 20} | {"b": [{"tier": 1}, {"tier": 4}]},
        "tiers 2, 3, 5 are empty; the draws go to tier 1 53.3%, tier 4 26.7%, synthetic 20.0%",
    ),
    "missing": ({}, SOUND | {"c": [{"missing": 30}] * 5}, "c (30.0%)"),
    "sentinels": ({}, SOUND | {"c": [*ALL_TIERS, {"sentinel": -9999}]}, "c (-9999 in 1 series)"),
    "rejected": ({}, SOUND | {"d": [{"status": "too_short", "tier": None}]}, "d (1 of 1)"),
    "skipped": ({"about": {"d": {"skipped": {"d.csv": "empty"}}}}, SOUND | {"d": []}, "d (1 file)"),
    "licence": ({"about": {"a": {"licence": None}, "c": {"licence": "Unknown"}}}, SOUND, "stated: a, c"),
}


@pytest.mark.parametrize("kind", FINDING_KINDS)
def test_one_fault_gives_its_finding_and_no_other(write, kind):
    options, datasets, words = CASES[kind]
    (finding,) = findings(Audit(write(datasets, **options), 1000 if kind == "repeats" else 1, 1))
    assert finding.kind == kind
    assert words in finding.text()


@pytest.mark.parametrize(
    ("datasets", "checked"),
    [
        (SOUND, True),
        ({"a": ALL_TIERS}, True),
        ({"synthetic": [{}]}, False),
        (
            {"a": [*ALL_TIERS, {"status": "duplicate", "sentinel": -9999, "length": 900, "missing": 890}]},
            True,
        ),
    ],
)
def test_a_sound_corpus_passes_strict(write, kairos_audit, datasets, checked):
    status, out, _ = kairos_audit(
        write(datasets, checked=checked), "--strict", "--steps", 1, "--batch-size", 1
    )
    assert (status, out.splitlines()[-1]) == (0, "no findings")


def test_findings_fail_only_strict_and_only_if_not_allowed(write, kairos_audit):
    corpus = write(SOUND, checked=False)
    status, out, _ = kairos_audit(corpus)
    assert status == 0
    assert "leaks   unchecked" in out
    status, _, error = kairos_audit(corpus, "--strict", "--allow", "repeats")
    assert status == 3
    assert "findings: unchecked (" in error
    assert kairos_audit(corpus, "--strict", "--allow", "repeats", "unchecked")[0] == 0


def test_the_summary_of_many_datasets_fits_one_screen(tmp_path):
    manifest = generate(tmp_path / "large", series=4000, parts=40, points=400_000, datasets=30)
    lines = summary(Audit(Corpus.open(tmp_path / "large"))).splitlines()
    assert (
        f"4,000 read from 30 datasets: {sum(sum(p.kept_series) for p in manifest.parts):,} kept" in lines[1]
    )
    assert "checked against benchmark" in lines[2]
    assert len(lines) <= 30


def test_numbers_round_into_the_next_unit():
    assert [compact(n) for n in (0, 9999, 10_000, 999_600, 1.234e9)] == [
        "0",
        "9,999",
        "10.0k",
        "1.00M",
        "1.23B",
    ]
    assert [times(n) for n in (None, 0, 0.001, 0.25, 9.99, 22_449)] == [
        "-",
        "0x",
        "<0.01x",
        "0.25x",
        "10x",
        "22,400x",
    ]
