import pytest

from corpus.readers import ReadOptions, plan_source, read_piece, read_series


@pytest.fixture
def read_text(tmp_path):
    """The series of a text, by id."""

    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return {series.item_id: series for series in read_series(tmp_path / name, **options)}

    return read


@pytest.fixture
def read_pieces():
    """The plan and its series by id; fails if an id occurs twice."""

    def read(source, points=8_000_000, **options):
        plan = plan_source(source, ReadOptions(**options), points)
        assert plan.failures == []
        found = [series for piece in plan.pieces for series in read_piece(piece)]
        assert len({series.item_id for series in found}) == len(found)
        return plan, {series.item_id: series for series in found}

    return read
