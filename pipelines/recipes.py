"""Recipes: TOML files whose tables are a command's settings."""

import tomllib
from typing import Any

from corpus.errors import UserError
from corpus.files.stores import read_file
from corpus.files.urls import public


def read_recipe(path: str | None) -> dict[str, Any]:
    """The recipe's tables, or none without a recipe. The command validates them."""
    if path is None:
        return {}
    try:
        return tomllib.loads(read_file(path).decode("utf-8-sig"))
    except (UserError, UnicodeError, tomllib.TOMLDecodeError) as error:
        fault = str(error).removeprefix(f"{public(path)}: ")
        raise UserError(f"cannot read the recipe {public(path)}: {fault}") from error
