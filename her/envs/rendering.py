"""Finds a way to draw without a display."""

import contextlib
import ctypes
import functools
import importlib
import os
import subprocess
import sys

from her.errors import InputError

REMEDY = (
    "Install OSMesa or EGL: `apt install libosmesa6` (or libegl1 and libgl1-mesa-dri) on Debian and Ubuntu, "
    "`dnf install mesa-libOSMesa` on Fedora."
)

_BACKENDS = ("egl", "osmesa", "glfw", "glx", "cgl", "wgl")
_PROBE = """
import mujoco
context = mujoco.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


def has_display() -> bool:
    return sys.platform == "darwin" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def works(backend: str) -> bool:
    """Tried in a child process: MuJoCo fixes its backend at import, and a bad driver can crash."""
    environ = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    try:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=environ | {"MUJOCO_GL": backend},
            capture_output=True,
            timeout=60,
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0


def find_backend(window: bool = False) -> str:
    if window:
        if has_display() and works("glfw"):
            return "glfw"
        raise InputError("There is no display to open a window on. Save a video with --out FILE.mp4 or FILE.gif.")
    wanted = os.environ.get("MUJOCO_GL", "").lower().strip()
    # MuJoCo's names for the system's own OpenGL. Gymnasium reaches that only through GLFW.
    preferred = ["glfw" if wanted in ("glx", "cgl", "wgl") else wanted] if wanted in _BACKENDS else []
    for backend in dict.fromkeys([*preferred, "egl", "osmesa", *["glfw"] * has_display()]):
        if works(backend):
            return backend
    raise InputError(f"No OpenGL backend works here, so nothing can be drawn. {REMEDY}")


def select_backend(window: bool) -> InputError | None:
    """Call this before MuJoCo is imported. Returns the error to raise if MuJoCo then has to draw."""
    try:
        os.environ["MUJOCO_GL"] = find_backend(window)
    except InputError as error:
        os.environ.pop("MUJOCO_GL", None)  # a backend that does not work would stop the import
        return error
    finally:
        os.environ.pop("PYOPENGL_PLATFORM", None)
    load_triton_first()
    return None


def load_triton_first() -> None:
    """Triton, which a CUDA build of torch imports late, crashes if it finds the LLVM that Mesa draws with."""
    if not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):  # else it is too late
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")


@functools.cache
def offscreen_backend() -> str:
    """Selects one for the rest of the process, or raises."""
    if error := select_backend(window=False):
        raise error
    return os.environ["MUJOCO_GL"]
