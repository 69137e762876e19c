import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

from numba.extending import is_jitted

import synth


def test_no_kernel_uses_a_name_from_another_file_whose_edits_its_cache_would_miss():
    checked = 0
    for found in pkgutil.walk_packages(synth.__path__, "synth."):
        module = importlib.import_module(found.name)
        imported = {
            alias.asname or alias.name
            for node in ast.parse(Path(module.__file__).read_text()).body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("synth")
            for alias in node.names
        }
        for kernel in filter(is_jitted, vars(module).values()):
            if kernel.__module__ == found.name:
                assert not imported & set(inspect.getclosurevars(kernel.py_func).globals), kernel
                checked += 1
    assert checked > 5
