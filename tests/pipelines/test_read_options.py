import argparse

import pytest
from pydantic import ValidationError

from corpus.readers import ReadOptions
from pipelines.commands.read_options import add_read_arguments, read_options


def parse(line):
    parser = argparse.ArgumentParser()
    add_read_arguments(parser)
    return parser.parse_args(line.split())


def test_every_option_has_a_flag_and_none_is_set_by_default():
    options = [name for name in ReadOptions.model_fields if not name.startswith("future_")]
    assert vars(parse("")) == dict.fromkeys(options)


def test_flags_become_options():
    given = read_options(parse("--id-column a --id-column b --no-day-first --freq 15T --missing-value -9999"))
    assert ReadOptions(**given) == ReadOptions(
        id_columns=["a", "b"], day_first=False, freq="15min", missing_values="-9999"
    )


def test_the_options_for_logs_and_workbooks_are_keywords_too():
    given = ReadOptions(**read_options(parse("--no-id --aggregate count --absent gap --sheet Data")))
    assert given == ReadOptions(no_id=True, aggregate="count", absent="gap", sheet="Data")
    assert (given.id_columns, given.sheets) == ((), ("Data",))


@pytest.mark.parametrize(
    "line",
    [
        "--absent mean",
        "--no-id --id-column a",
        "--freq often",
        "--timezone Mars/Base",
        "--sep ab",
        "--encoding none",
        "--max-gap 0",
    ],
)
def test_bad_value_is_refused(line):
    with pytest.raises(ValidationError):
        ReadOptions(**read_options(parse(line)))
