"""Simulated hosts: Linux namespaces on a private bridge, with no route to or from the machine's own network."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.servers import run_process
from tests.support import wait_until

HUB_ADDRESS = "10.77.0.1"
_PRIVATE_VARIABLES = ("HOME", "TMPDIR", "PREFECT_HOME", "SIMYARD_LOCK_DIR", "SIMYARD_STORE", "SIMYARD_METRICS_DIR")


def run_ip(commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input=commands, text=True, check=True)


@contextmanager
def enter_hub():
    """Move this thread, and the processes that it starts, into a new network namespace that has the bridge.

    Threads that it starts stay there, so it must not be the first to use fsspec's or Prefect's event loop.
    """
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        pytest.skip("ip, unshare or nsenter is absent")
    with Path("/proc/thread-self/ns/net").open() as original_namespace:
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            pytest.skip("network namespaces need root")
        try:
            run_ip(f"link set lo up\nlink add hub type bridge\naddress add {HUB_ADDRESS}/24 dev hub\nlink set hub up")
            yield
        finally:
            os.setns(original_namespace, os.CLONE_NEWNET)


class Host:
    """A host that reaches only the hub. It has its own name and home, and cannot see `hidden_directory`."""

    def __init__(self, stack, index, directory, hidden_directory):
        self.name, self.address, self._stack = f"host{index}", f"10.77.0.{10 + index}", stack
        self.home = directory / self.name
        self.home.mkdir()
        script = f'mount -t tmpfs tmpfs "$0" && hostname {self.name} && touch ready && exec sleep infinity'
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script, hidden_directory]
        pid = stack.enter_context(run_process(command, self.home / "log", cwd=self.home)).pid
        wait_until((self.home / "ready").exists)
        self.prefix = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--wd"]
        run_ip(f"link add {self.name} up type veth peer name eth0 netns {pid}")
        stack.callback(run_ip, f"link delete {self.name}")
        run_ip(f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up", self.prefix)
        self._attach()

    def _attach(self):
        run_ip(f"link set {self.name} master hub\nlink set {self.name} type bridge_slave isolated on")

    @contextmanager
    def partition(self):
        """Drop every packet to and from this host. Neither side's connections are reset."""
        run_ip(f"link set {self.name} nomaster")
        yield
        self._attach()

    def start_process(self, command):
        environment = os.environ | dict.fromkeys(_PRIVATE_VARIABLES, str(self.home))
        return self._stack.enter_context(run_process([*self.prefix, *command], self.home / "log", env=environment))

    def can_connect(self, address, port):
        command = ["timeout", "1", "bash", "-c", f"exec 3<>/dev/tcp/{address}/{port}"]
        return subprocess.run([*self.prefix, *command], capture_output=True).returncode == 0

    @property
    def log(self):
        return (self.home / "log").read_text()


@contextmanager
def run_hosts(count, directory, hidden_directory):
    with ExitStack() as stack:
        yield [Host(stack, index, directory, hidden_directory) for index in range(count)]
