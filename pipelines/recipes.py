"""Recipes: TOML files whose tables are a command's settings."""

import tomllib
from typing import Any

import fsspec

from corpus.errors import UserError


def read_recipe(path: str | None) -> dict[str, Any]:
    """The recipe's tables, or none without a recipe. The command validates them."""
    if path is None:
        return {}
    try:
        with fsspec.open(path, "rt", encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the recipe {path}: {error}") from error
