"""Cached kernels are reused until their code changes, in whichever file it lies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEAD = "from corpus.jit import kernel\n"
FILES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "callee.py": f"{HEAD}from demo.constants import FACTOR\n@kernel\ndef inner(x): return FACTOR * x + 1\n",
    "caller.py": f"{HEAD}from demo import callee\n@kernel\ndef outer(x): return callee.inner(x)\n",
    "unrelated.py": "",
}


def run(folder, **environment):
    """In a new process: the caller's result, and whether its code came from the cache."""
    program = "from demo.caller import outer; print(outer(10), bool(outer.stats.cache_hits))"
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
    return subprocess.check_output(
        [sys.executable, "-B", "-c", program], env=inherited | environment, text=True
    ).split()


@pytest.fixture
def package(tmp_path):
    (tmp_path / "demo").mkdir()
    for name, text in FILES.items():
        (tmp_path / "demo" / name).write_text(text)
    return tmp_path / "demo"


def test_editing_a_kernel_or_a_constant_recompiles_its_callers_in_other_files(package):
    assert run(package.parent) == ["21", "False"]
    (package / "unrelated.py").write_text("edited = True\n")
    assert run(package.parent) == ["21", "True"]
    (package / "callee.py").write_text(FILES["callee.py"].replace("+ 1", "+ 5"))
    assert run(package.parent) == ["25", "False"]
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run(package.parent) == ["35", "False"]


def test_kernels_run_where_no_cache_can_be_written(package):
    """Files stand where the cache folders would go, which stops root too."""
    (package / "__pycache__").touch()
    home = package / "constants.py"
    assert run(package.parent, HOME=str(home), XDG_CACHE_HOME=str(home)) == ["21", "False"]
    assert not list(package.parent.rglob("*.nbi"))
