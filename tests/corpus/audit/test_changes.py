from pathlib import Path

from corpus.audit import Audit, comparison


def test_each_kind_of_change_is_named_and_the_rest_is_silent(write):
    names = ("same", "retiered", "rejected", "restored", "changed", "removed")
    before = [{"item_id": name, "status": "leak" if name == "restored" else "kept"} for name in names]
    edits = {"retiered": {"tier": 3}, "rejected": {"status": "duplicate"}, "changed": {"maximum": 5.0}}
    after = [{"item_id": name} | edits.get(name, {}) for name in ("added", *names[:-1])]
    audit = Audit(write({"a": after, "new": [{}]}), old=write({"a": before, "gone": [{}, {}]}, "old"))
    rows = audit.rows("FROM changes WHERE dataset = 'a'")
    assert {row["item_id"]: row["change"] for row in rows} == {name: name for name in ("added", *names[1:])}
    lines = [" ".join(line.split()) for line in comparison(audit).splitlines()]
    assert "gone 0 2 0 0 0 0 50.0% -" in lines
    assert "all datasets 2 3 1 1 1 1" in lines


def test_series_that_share_an_id_are_paired_not_multiplied(write):
    twins = [{"item_id": "x", "length": length} for length in (10, 20, 30)]
    audit = Audit(write({"a": twins[::-1]}), old=write({"a": twins[:2]}, "old"))
    assert audit.rows("SELECT change FROM changes") == [{"change": "added"}]


def test_new_weights_show_as_draws_and_settings_without_reading_shared_parts(write, kairos_audit):
    datasets = {"a": [{}], "b": [{}]}
    old, new = write(datasets, "old", checked=False), write(datasets, about={"b": {"weight": 3}})
    next(Path(new.path).glob(f"catalog/{new.manifest.parts[1].id}-*")).unlink()
    lines = [" ".join(line.split()) for line in kairos_audit(new, "--compare", old.path)[1].splitlines()]
    assert "b 0 0 0 0 0 0 50.0% 75.0%" in lines
    assert lines[-2:] == ["checked against: nothing -> bench (00000000)", "weights.b: unset -> 3.0"]
    assert kairos_audit(old, "--compare", old.path)[1].endswith("the corpora are the same\n")
