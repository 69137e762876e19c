import pytest

from corpus.errors import UserError
from pipelines.cli import main
from pipelines.outputs import check_output


@pytest.mark.parametrize("source", ["", "/", "/*.csv", "/sales.csv"])
def test_a_file_of_the_input_is_never_an_output(tmp_path, source):
    (tmp_path / "sales.csv").write_text("1")
    with pytest.raises(UserError, match="is the input"):
        check_output(f"{tmp_path}/sales.csv", (".csv",), overwrite=True, source=f"{tmp_path}{source}")


@pytest.mark.parametrize(
    ("model", "out"), [("memory://k:hush@b/m", "memory://b/x.csv"), ("m", "memory://k:hush@b/x.csv")]
)
def test_keys_in_a_url_are_not_printed(capsys, model, out):
    assert main(["forecast", model, "in.csv", "--horizon", "1", "--out", out]) == 1
    assert "hush" not in "".join(capsys.readouterr())
