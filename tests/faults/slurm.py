"""A real single-node SLURM, from Debian's slurmctld, slurmd, slurm-client and munge, with private state."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.servers import find_free_ports, run_process
from tests.support import wait_until

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={controller_port}
SlurmdPort={node_port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
GresTypes=gpu
NodeName={host} NodeAddr={address} CPUs=2 RealMemory=64000 Gres=gpu:2
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    """The client commands. `environment` directs them, in any process, to this controller."""

    def __init__(self, directory):
        self.environment = {"SLURM_CONF": str(directory / "slurm.conf")}

    def run_command(self, *command):
        completed = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout.split()

    def list_jobs(self, field="%i", states="pending,running,completing"):
        return self.run_command("squeue", "--noheader", f"--format={field}", f"--states={states}")

    def cancel_jobs(self):
        if job_ids := self.list_jobs():
            self.run_command("scancel", "--quiet", *job_ids)
        wait_until(lambda: not self.list_jobs())


@contextmanager
def run_slurm(directory):
    """Run the daemons on loopback, with a node of two CPUs and two nominal GPUs. Skip the test without SLURM."""
    search_path = f"{os.environ['PATH']}:/usr/sbin"
    munged, slurmctld, slurmd = (shutil.which(name, path=search_path) for name in ("munged", "slurmctld", "slurmd"))
    if not (munged and slurmctld and slurmd and shutil.which("sbatch")):
        pytest.skip("SLURM is absent: apt-get install slurmctld slurmd slurm-client munge")
    if not (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
        pytest.skip(f"SLURM would listen on this host's address {address}, which is not loopback")
    controller_port, node_port = find_free_ports(2)
    (directory / "slurm.conf").write_text(
        _CONFIGURATION.format(
            host=socket.gethostname().partition(".")[0],
            address=address,
            controller_port=controller_port,
            node_port=node_port,
            user=getpass.getuser(),
            directory=directory,
        )
    )
    (directory / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    munge_files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge_flags = [f"--{flag}={directory}/munge.{suffix}" for flag, suffix in munge_files.items()]
    slurm = Slurm(directory)
    options = {"cwd": directory, "env": os.environ | slurm.environment}
    with run_process([munged, "--foreground", "--force", *munge_flags], directory / "munged.log"):
        wait_until((directory / "munge.pid").exists)
        with (
            run_process([slurmctld, "-D"], directory / "slurmctld.log", **options),
            run_process([slurmd, "-D"], directory / "slurmd.log", **options),
        ):
            wait_until(lambda: slurm.run_command("sinfo", "--noheader", "--format=%T") == ["idle"])
            yield slurm
