"""What we use of Ray beyond its stable interface. These fail when an upgrade changes it."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest
import ray
from packaging.requirements import Requirement

from pipelines.cluster import PRIVATE, ray_private

ROOT, RAY = Path(__file__).parents[2], Path(ray.__file__).parent


def test_only_one_file_names_rays_private_modules():
    private = re.compile(r"\bray\.(\w+\.)*(_(?!_)|v2\b|experimental\b)")
    sources = [path for folder in ("pipelines", "jobs") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in sources if private.search(path.read_text())] == ["ray_private.py"]


def test_the_requirement_admits_no_later_release_than_the_tested_one():
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed = next(one.specifier for one in listed if one.name == "ray")
    major, minor = map(int, ray.__version__.split(".")[:2])
    assert ray.__version__ in allowed
    assert f"{major}.{minor + 1}.0" not in allowed


def test_the_hooks_that_we_override_and_call_exist():
    from ray._private import worker
    from ray.data import DataContext
    from ray.train.v2._internal.execution.worker_group import WorkerGroup

    def parameters(function):
        return list(inspect.signature(function).parameters)

    assert parameters(ray_private.execution_callback().on_execution_step) == ["self", "executor"]
    assert "custom_execution_callback_classes" in DataContext.__dataclass_fields__
    assert parameters(ray_private.lean_trainer().__base__._create_default_callbacks) == ["self"]
    assert parameters(WorkerGroup.execute_single_async)[:3] == ["self", "rank", "fn"]
    assert parameters(WorkerGroup.get_resources_per_worker) == ["self"]
    assert parameters(worker.print_to_stdstream)[0] == "data"


def test_both_autoscalers_still_report_pending_nodes():
    from ray.autoscaler._private.autoscaler import AutoscalerSummary
    from ray.autoscaler.v2.schema import ClusterStatus

    for report in (AutoscalerSummary, ClusterStatus):
        assert {"pending_launches", "pending_nodes"} <= report.__dataclass_fields__.keys()
    assert '"autoscaler_report"' in (RAY / "autoscaler/_private/monitor.py").read_text()


def test_ray_still_reads_the_settings_that_keep_an_instance_private():
    folders = ("_private", "_common", "dashboard/modules/usage_stats", "train/v2/_internal")
    text = "".join(path.read_text() for folder in folders for path in (RAY / folder).rglob("*.py")).encode()
    text += (RAY / "core/src/ray/raylet/raylet").read_bytes()
    names = [name.removeprefix("RAY_") for name in PRIVATE if name.startswith("RAY_")]
    assert [name for name in [*names, "ray_bootstrap_config.yaml"] if name.encode() not in text] == []


@pytest.mark.ray
def test_a_live_instance_answers_our_questions(ray_instance):
    group = ray.util.placement_group([{"CPU": 0.01}])
    assert group.wait(120)
    assert ray_private.is_placed(group)
    ray.util.remove_placement_group(group)
    assert not ray_private.is_placed(group)
    ray_private.start_coordinator()
    assert not ray_private.nodes_are_coming()
    assert (ray_private.log_folder() / "raylet.out").exists()
