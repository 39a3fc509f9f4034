"""A real multi-node Ray cluster on loopback, in a process of its own.

Run as a program, it reads one JSON command a line, `{"add": OPTIONS}` or `{"kill": INDEX}`, and
answers each with a line. It takes down its nodes when its input closes.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager


class LocalCluster:
    def __init__(self, process, env):
        self._process, self.env = process, env

    def add(self, **options):
        """Add a node, and return its name in the results. The first is the head."""
        answer = self._ask({"add": options})
        self.address = answer["address"]
        return f"{socket.gethostname()}/{answer['node'][:8]}"

    def kill(self, index):
        self._ask({"kill": index})

    def _ask(self, command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        raise RuntimeError("the cluster's process ended")


@contextmanager
def local_cluster(**extra_env):
    """With the embedded runtime's settings, so that Ray contacts nothing outside loopback."""
    from tune_constraints._ray._embedded import LOOPBACK_ONLY, ray_home

    env = LOOPBACK_ONLY | {"RAY_AUTH_TOKEN": secrets.token_hex(16)} | extra_env
    with (
        tempfile.TemporaryDirectory(prefix="tc", dir="/tmp", ignore_cleanup_errors=True) as scratch,
        subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=os.environ | env | {"HOME": str(ray_home()), "RAY_TMPDIR": scratch},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=scratch,
        ) as process,
    ):
        yield LocalCluster(process, env | {"RAY_TMPDIR": scratch})


def _serve():
    from pathlib import Path
    from unittest.mock import patch

    assert (Path.home() / "ray_bootstrap_config.yaml").is_file()
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), []
    try:
        for line in sys.stdin:
            command = json.loads(line)
            if "kill" in command:
                cluster.remove_node(nodes[command["kill"]], allow_graceful=False)
            else:
                options = {"include_dashboard": False, **command["add"]}
                with patch.dict(os.environ, options.pop("env", {})):
                    nodes.append(cluster.add_node(**options))
            print(json.dumps({"address": cluster.address, "node": nodes[-1].node_id}), flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
