"""Training across two hosts: two network namespaces, each with its own name and shared memory."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import helpers
import pytest
from helpers import LEARNS, assert_same_run, finish, flags, run, start, wait_until

from her.run.metrics_reader import read_metrics

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"),
]

ADDRESSES = ["10.213.0.1", "10.213.0.2"]  # they exist only inside the two namespaces

# Stands in for ssh. The second host gets an empty folder in place of the first one's.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec ip netns exec {second} unshare --uts --ipc --mount sh -c \\
  "hostname second; mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs {private}; $*"
"""


@pytest.fixture
def hosts():
    names = [f"her{os.getpid()}{letter}" for letter in "ab"]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"link add eth0 netns {names[0]} type veth peer name eth0 netns {names[1]}")
    for name, address in zip(names, ADDRESSES, strict=True):
        commands += [
            f"-n {name} {c}" for c in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.fixture(params=["mpich", "openmpi"])
def across(request, hosts, tmp_path, monkeypatch):
    """Makes jobs span the hosts. Gives the first one's private folder, and the jobs' environment."""
    library = request.param
    private, shell = tmp_path / "private", tmp_path / "remote-shell"
    private.mkdir()
    shell.write_text(REMOTE_SHELL.format(second=hosts[1], private=private))
    shell.chmod(0o755)
    if library == "mpich":
        launcher = shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)
        options = f"-launcher ssh -launcher-exec {shell} -iface eth0 -hosts {','.join(ADDRESSES)}"
    else:
        launcher = shutil.which("mpirun.openmpi")
        options = f"--allow-run-as-root --bind-to none --mca plm_rsh_agent {shell} --host {','.join(ADDRESSES)}"
    if launcher is None:
        pytest.skip(f"{library} is not installed")
    monkeypatch.setattr(helpers, "MPIRUN", f"ip netns exec {hosts[0]} {shlex.quote(launcher)} {options}")
    environ = {"MPI4PY_MPIABI": library} if library == "openmpi" else {}  # past the MPICH wheel
    return private, environ


def test_a_cut_link_ends_the_job_with_a_message_and_it_resumes_exactly(across, hosts):
    private, environ = across
    options = flags(env="toys:Point-v0", steps=4800, rank_timeout=15)
    run("train", "--out", private / "whole", *options, ranks=2, env=environ)
    job = start("train", "--out", private / "cut", *options, ranks=2, env=environ)
    wait_until((private / "cut/checkpoint").exists, job)
    subprocess.run(["ip", "-n", hosts[1], "link", "set", "eth0", "down"], check=True)
    assert "no answer from the other hosts" in finish(job, None, timeout=90).stderr
    subprocess.run(["ip", "-n", hosts[1], "link", "set", "eth0", "up"], check=True)
    run("train", "--resume", private / "cut", ranks=2, env=environ)
    assert_same_run(private / "whole", private / "cut")


def test_two_hosts_without_a_shared_folder_train_and_resume(across, hosts):
    private, environ = across
    (private / "mine.toml").write_text('env = "toys:Point-v0"')
    first = ["--config", private / "mine.toml", "--out", private / "run", *flags(LEARNS, steps=4000)]
    run("train", *first, ranks=2, env=environ)
    run("train", "--resume", private / "run", "--steps=8000", ranks=2, env=environ)
    last = read_metrics(private / "run")[-1]
    assert (last["ranks"], last["success_rate"] >= 0.9) == (2, True)
    # Gradients and replay crossed the link, not shared memory.
    received = subprocess.check_output(
        ["ip", "netns", "exec", hosts[0], "cat", "/sys/class/net/eth0/statistics/rx_bytes"]
    )
    assert int(received) > 1_000_000
