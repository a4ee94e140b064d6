"""Training across two hosts."""

import os
import shutil
import subprocess

import helpers
import pytest
import two_hosts
from helpers import LEARNS, assert_same_run, finish, flags, run, start, wait_until

from her.tracking.metrics_reader import read_metrics

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"),
]


@pytest.fixture
def hosts():
    with two_hosts.hosts() as names:
        yield names


@pytest.fixture(params=["mpich", "openmpi"])
def across(request, hosts, tmp_path, monkeypatch):
    """Makes jobs span the hosts. Gives the first one's private folder, and the jobs' environment."""
    if not (launcher := two_hosts.launcher(request.param, hosts, tmp_path)):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setattr(helpers, "MPIRUN", launcher)
    return tmp_path / "private", two_hosts.OPEN_MPI if request.param == "openmpi" else {}


def test_a_cut_link_ends_the_job_with_a_message_and_it_resumes_exactly(across, hosts):
    private, environ = across
    if environ:  # Open MPI's mpirun outlives its ranks until TCP gives up, which takes 15 minutes by default
        for host in hosts:
            two_hosts.ip(f"netns exec {host} sysctl -q net.ipv4.tcp_retries2=6")
    options = flags(env="toys:Point-v0", steps=4800, rank_timeout=10)
    run("train", "--out", private / "whole", *options, ranks=2, env=environ)
    job = start("train", "--out", private / "cut", *options, ranks=2, env=environ)
    wait_until((private / "cut/checkpoint").exists, job)
    subprocess.run(["ip", "-n", hosts[1], "link", "set", "eth0", "down"], check=True)
    assert "no answer from the other hosts" in finish(job, None, timeout=90).stderr
    subprocess.run(["ip", "-n", hosts[1], "link", "set", "eth0", "up"], check=True)
    run("train", "--resume", private / "cut", ranks=2, env=environ)
    assert_same_run(private / "whole", private / "cut")


@pytest.mark.learns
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
