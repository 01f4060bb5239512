"""A real Slurm of two nodes on loopback, with no accounting database, run as the calling user."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import eventually

CONFIGURATION = """\
ClusterName=test
SlurmUser={user}
SlurmdUser={user}
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=2
NodeName=vega-1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=vega-2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=5 State=UP
"""


def _free_ports(count):
    with ExitStack() as cleanup:
        probes = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def running_cluster():
    """Gives the variables that its clients need."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)  # munged insists
        for name in ("state", "vega-1", "vega-2"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, user=getpass.getuser(), ports=_free_ports(3))
        )
        variables = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        env = os.environ | variables

        def daemon(*command):
            process = cleanup.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
            cleanup.callback(process.terminate)

        def states():
            return subprocess.run(
                ["sinfo", "-hN", "-p", "main", "-o", "%t"], env=env, capture_output=True, text=True
            ).stdout.split()

        subprocess.run(["mungekey", "-c", "-k", folder / "key"], env=env, check=True)
        files = {
            "key-file": "key",
            "socket": "munge.sock",
            "pid-file": "munge.pid",
            "seed-file": "munge.seed",
        }
        daemon("munged", "--foreground", *(f"--{flag}={folder / name}" for flag, name in files.items()))
        eventually((folder / "munge.sock").exists)
        daemon("slurmctld", "-D")
        for node in ("vega-1", "vega-2"):
            daemon("slurmd", "-D", "-N", node)
        eventually(lambda: states() == ["idle", "idle"])
        yield variables
