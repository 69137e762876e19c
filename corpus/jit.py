"""How this package compiles its loops.

numba caches a kernel's machine code, and renews it when the kernel's own file changes. But that code also
holds the kernels and constants that it takes from other files. So a kernel is cached under a name that
includes a hash of every file of its package that its module imports, directly or through others.
"""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with numba. Sums may be reordered, so that they vectorise; NaN keeps its meaning."""
    options |= {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    function.__qualname__ += f"_{sources_hash(function.__module__)}"  # names its files in the cache
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install and home: nowhere to keep the cache
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Any:
    """A kernel that makes and returns no array, and so is spared numba's atomic reference counts."""
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Any:
    """An inner kernel that only kernels may call. Without wrappers for Python it compiles sooner."""
    return kernel(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined(function: Callable[..., Any]) -> Any:
    """An inner kernel that is always compiled into its caller: passing arrays is dear in a hot loop."""
    return kernel(function, _nrt=False, forceinline=True)


# numba compiles a kernel anew for each integer constant passed to it, but only once for variable(constant).
variable: Any = numba.int64
# A signed index may count from the end, and the test for that stops a loop from vectorising: x[unsigned(i)].
unsigned: Any = numba.uint64


@cache
def sources_hash(module: str) -> str:
    """A hash of the module's source, and of all the source that it imports from its own package."""
    package = Path(sys.modules[module.partition(".")[0]].__path__[0])
    sources: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        stem = package.parent.joinpath(*waiting.pop().split("."))
        for file in (stem.with_suffix(".py"), stem / "__init__.py"):
            if file not in sources and file.is_relative_to(package) and file.is_file():
                sources[file] = file.read_bytes()
                waiting += _imported(sources[file])
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:8]


@cache
def _imported(source: bytes) -> tuple[str, ...]:
    """The names that a file imports at its top level. Any of them may be a module."""
    names: list[str] = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return tuple(names)
