import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
from kairos import Forecaster

print(Forecaster.load("tests/golden/format_1/anchored_model").predict([[1.0, 2.0, 3.0]], 2).shape)
print(sorted({"ray", "tensorstore", "duckdb", "numba", "zarr"} & sys.modules.keys()))
"""


def test_forecasting_arrays_loads_none_of_the_data_stack():
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["(1, 9, 2)", "[]"], done.stderr
