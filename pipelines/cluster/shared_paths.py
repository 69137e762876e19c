"""Whether a path outlasts a job, and whether every node sees it."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from fsspec.core import split_protocol

from corpus.errors import UserError

PROBE = ".kairos-probe-"  # begins the name of a file that the other nodes are asked to find


def lasting_output(path: str) -> str:
    """`path` as an absolute path or a URL, unless it would vanish with a job. Needs no Ray."""
    if split_protocol(path)[0] not in (None, "file"):
        return path.rstrip("/")
    folder = Path(os.path.realpath(os.path.expanduser(split_protocol(path)[1])))
    if "runtime_resources" in folder.parts:
        raise UserError(
            f"{path} would land in Ray's temporary copy of the working directory and be lost: "
            "give an absolute path on shared storage, or an s3:// URL"
        )
    return str(folder)


def shared_output(path: str) -> str:
    """`path` as every node names it, once it is known that what they write there is kept."""
    check_shared(path := lasting_output(path))
    return path


def check_shared(path: str) -> None:
    """Refuse a local path that some node does not see. An output need not exist yet."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others or split_protocol(path)[0]:
        return
    folder = Path(path)
    existing = next(parent for parent in (folder, *folder.parents) if parent.is_dir())
    sees = ray.remote(num_cpus=0)(lambda name: os.path.exists(name))
    with ExitStack() as stack:
        probe = str(existing)  # for a read-only input, being there is enough
        if os.access(existing, os.W_OK):
            probe = stack.enter_context(tempfile.NamedTemporaryFile(dir=existing, prefix=PROBE)).name
        answers = [
            sees.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
                probe
            )
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            with suppress(ray.exceptions.RayError):  # a node that has just died writes nothing
                if not ray.get(answer):
                    raise UserError(
                        f"node {node['NodeManagerAddress']} does not share {folder}: "
                        "use storage that every node mounts, or an s3:// URL"
                    )
