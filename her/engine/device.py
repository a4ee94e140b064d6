"""Chooses the learner's device and bounds what it may use of the machine."""

import contextlib
import os
import platform
import re
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil
import threadpoolctl
import torch

from her.errors import InputError

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def choose_device(wanted: str, local_rank: int) -> tuple[torch.device, str]:
    """The device for the rank at this place on its host, and a phrase that describes it."""
    if wanted == "cpu":
        return torch.device("cpu"), "cpu"
    if torch.cuda.is_available():
        device = _own_gpu(local_rank)
        try:
            torch.cuda.set_device(device)
            # torch lists a GPU even if this build has no kernels for it, so one is tried.
            torch.ones(2, 2, device=device).mm(torch.ones(2, 2, device=device)).sum().item()
            return device, f"{device} ({'auto: ' if wanted == 'auto' else ''}{torch.cuda.get_device_name(device)})"
        except RuntimeError as error:
            reason = f"torch {torch.__version__} cannot run on this GPU: {str(error).splitlines()[0]}"
    else:
        reason = "no GPU is visible" if torch.version.cuda else f"torch {torch.__version__} has no CUDA support"
        if _NVIDIA_DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            reason = f"this machine has an NVIDIA driver, but torch {torch.__version__} cannot use it"
    if wanted == "cuda":
        raise InputError(
            f"Cannot use device cuda: {reason}. Use --device cpu, or install a CUDA build of torch "
            "that suits the machine's GPU (`her doctor` checks both)."
        )
    return torch.device("cpu"), f"cpu (auto: {reason})"


def gpu_identity(local_rank: int) -> str | None:
    """An id that is equal for ranks that would share a GPU, even if each calls its GPU number 0."""
    if torch.cuda.is_available():
        with contextlib.suppress(RuntimeError):  # choose_device reports a GPU that does not work
            return str(torch.cuda.get_device_properties(_own_gpu(local_rank)).uuid)
    return None


def _own_gpu(local_rank: int) -> torch.device:
    return torch.device("cuda", local_rank % torch.cuda.device_count())


@contextlib.contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextlib.contextmanager
def denormals_flushed() -> Iterator[None]:
    """Rounds denormal floats to 0. They are slow, and Adam's moments decay into them. Keep physics outside."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def processor_name() -> str:
    """For reports, so that times from different machines are told apart."""
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:  # as after `ulimit -v`
        limits.append(max(allowed - psutil.Process().memory_info().vms, 0))
    with contextlib.suppress(OSError):  # a container or a Slurm job may be allowed less
        group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        folder = Path("/sys/fs/cgroup", group)
        files = [parent / "memory.max" for parent in (folder, *folder.parents)]
        texts = [file.read_text().strip() for file in files if file.is_file()]
        limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a processor that multiplies in bfloat16 itself. Elsewhere torch emulates that, slowly."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def require_memory(needed: float, device: torch.device, what: str, remedy: str) -> None:
    """Refuses before anything is allocated."""
    if needed > (available := memory_bytes(device)):
        raise InputError(
            f"{what} would need {needed / 1e9:,.1f} GB of {device.type} memory, and there is "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )
