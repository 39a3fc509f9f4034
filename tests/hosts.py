"""Separate hosts on one machine: network namespaces on a bridge that has no route out.

Every interface is made inside those namespaces, which end with the processes that hold them.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.sweeps import wait_until

PORT = 6379
UNSHARE = ["unshare", "--net", "--uts"]
# Ray would take a minute to give up on a silent node.
IMPATIENT = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "4",
}


class Host:
    """`enter` is what a command needs before it to run there."""

    def __init__(self, name, address, holder):
        self.name, self.address, self.pid = name, address, holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--preserve-credentials"]
        self.enter += ["--user", "--net", "--uts"]

    def run(self, command):
        assert not Path(f"/proc/{self.pid}/ns/net").samefile("/proc/self/ns/net")
        subprocess.run([*self.enter, *command.split()], check=True)


class Hosts(ExitStack):
    """A Ray cluster whose `head` runs no trials, and has the bridge."""

    def __init__(self, scratch):
        from tune_constraints.sweep._ray._embedded import LOOPBACK_ONLY, ray_home

        super().__init__()
        self.env = os.environ | LOOPBACK_ONLY | IMPATIENT
        self.env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_TMPDIR": scratch}
        self.env["HOME"] = str(ray_home())
        del self.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It would make every address 127.0.0.1.
        self._scratch, self._count = scratch, 0

    def start_head(self):
        self.head = self._new_host("head", [*UNSHARE, "--map-root-user"])
        self.head.run("ip link add name bridge0 type bridge")
        self.head.run(f"ip address add {self.head.address}/24 dev bridge0")
        self.head.run("ip link set dev bridge0 up")
        self.address = f"{self.head.address}:{PORT}"
        options = f"--head --port={PORT} --num-cpus=0 --include-dashboard=false"
        self._start_ray(self.head, options)

    def add(self, name):
        """Add a host with one CPU."""
        host = self._new_host(name, [*self.head.enter, *UNSHARE])
        self.head.run(f"ip link add name to-{name} type veth peer name eth0 netns {host.pid}")
        self.head.run(f"ip link set dev to-{name} master bridge0 up")
        host.run(f"ip address add {host.address}/24 dev eth0")
        host.run("ip link set dev eth0 up")
        self._start_ray(host, f"--address={self.address} --num-cpus=1")

    def partition(self, name):
        """Its link stays up, and its packets go nowhere."""
        self.head.run(f"ip link set dev to-{name} nomaster")

    def heal(self, name):
        self.head.run(f"ip link set dev to-{name} master bridge0")

    def _new_host(self, name, unshare):
        holder = subprocess.Popen(
            [*unshare, "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        self._count += 1
        host = Host(name, f"10.77.0.{self._count}", holder)
        host.run(f"hostname {name}")
        host.run("ip link set dev lo up")
        return host

    def _start_ray(self, host, options):
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *options.split()]
        ray += [f"--node-ip-address={host.address}", "--object-store-memory=80000000"]
        log = Path(self._scratch, f"{host.name}.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [*host.enter, *ray],
                env=self.env | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                cwd=self._scratch,
            )
        self.enter_context(process)
        family = {psutil.Process(process.pid)}
        self.callback(_kill, family)
        wait_until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        family.update(psutil.Process(process.pid).children(recursive=True))


@contextmanager
def separate_hosts():
    """Skips the test where this user cannot make namespaces, bridges or veth pairs."""
    links = "ip link add name b0 type bridge && ip link add name v0 type veth peer name v1"
    if (
        not all(map(shutil.which, ["unshare", "nsenter", "ip", "hostname"]))
        or subprocess.run([*UNSHARE, "--map-root-user", "sh", "-c", links]).returncode
    ):
        pytest.skip("cannot make network namespaces")
    with (
        tempfile.TemporaryDirectory(prefix="tc", dir="/tmp", ignore_cleanup_errors=True) as scratch,
        Hosts(scratch) as hosts,
    ):
        hosts.start_head()
        yield hosts


def _kill(processes):
    """With all that they have started."""
    family = set(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
