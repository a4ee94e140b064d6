"""Two hosts on this machine: network namespaces, each with its own name and shared memory. It takes root."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ADDRESSES = ["10.213.0.1", "10.213.0.2"]  # they exist only inside the two namespaces
OPEN_MPI = {"MPI4PY_MPIABI": "openmpi"}  # the environment that gets past the MPICH wheel

# Stands in for ssh. The second host gets an empty folder in place of the first one's.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec ip netns exec {second} unshare --uts --ipc --mount sh -c \\
  "hostname second; mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs {private}; $*"
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def cable(names):
    ip(f"link add eth0 netns {names[0]} type veth peer name eth0 netns {names[1]}")


@contextlib.contextmanager
def hosts(connect=cable):
    """Gives their names. `connect` gives each of them an eth0."""
    names = [f"her{os.getpid()}{letter}" for letter in "ab"]
    try:
        for name in names:
            ip(f"netns add {name}")
        connect(names)
        for name, address in zip(names, ADDRESSES, strict=True):
            for command in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(f"-n {name} {command}")
        yield names
    finally:
        for name in names:
            # A launcher's daemon may still wait for a link that was cut.
            for pid in subprocess.run(["ip", "netns", "pids", name], capture_output=True).stdout.split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", name])


def launcher(library, names, folder):
    """The command that starts ranks on both, if that MPI is installed. Only the first sees `folder / "private"`."""
    shell = folder / "remote-shell"
    (folder / "private").mkdir()
    shell.write_text(REMOTE_SHELL.format(second=names[1], private=folder / "private"))
    shell.chmod(0o755)
    if library == "mpich":
        program = shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)
        options = f"-launcher ssh -launcher-exec {shell} -iface eth0 -hosts {','.join(ADDRESSES)}"
    else:
        program = shutil.which("mpirun.openmpi")
        options = f"--allow-run-as-root --bind-to none --mca plm_rsh_agent {shell} --host {','.join(ADDRESSES)}"
    return program and f"ip netns exec {names[0]} {shlex.quote(program)} {options}"
