"""Finding a GL backend for MuJoCo. Each is probed in a child process, since a broken one may crash or hang."""

import os
import re
import socket
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from simyard.errors import InputError
from simyard.reacher.config import RenderConfig
from simyard.runtime.children import Child, ChildCrashedError, ChildTimeoutError
from simyard.runtime.io.user_cache import read_cached_value, write_cached_value
from simyard.runtime.optional_dependencies import has_dm_control
from simyard.store.digests import hash_json
from simyard.store.input_files import get_file_signature

_HEADLESS_BACKENDS = ("egl", "osmesa") if sys.platform == "linux" else ("glfw",)
_PROBE_TIMEOUT_S = 60


@dataclass(frozen=True)
class GlBackend:
    backend: str
    """A value of MUJOCO_GL."""
    driver: str
    """The driver's name and version, on which the pixels depend."""

    def __str__(self) -> str:
        return f"{self.backend}: {self.driver}"

    def cache_identity(self) -> str:
        return self.driver

    def start_child(self) -> Child:
        return _start_child(self.backend)


def _start_child(backend: str) -> Child:
    # Mesa's own threads add no throughput, and each core runs its own process.
    platform = backend if backend in ("egl", "osmesa") else ""
    return Child(env={"MUJOCO_GL": backend, "PYOPENGL_PLATFORM": platform, "LP_NUM_THREADS": "0"}, quiet=True)


def _describe_driver() -> str | None:
    try:
        import mujoco
        from OpenGL import GL

        context = mujoco.GLContext(1, 1)
        context.make_current()
        return ", ".join(GL.glGetString(name).decode() for name in (GL.GL_RENDERER, GL.GL_VERSION))
    except Exception:  # A missing library can raise anything from ImportError to AttributeError.
        return None


@cache
def _find_working_backend(backends: tuple[str, ...]) -> GlBackend | None:
    for backend in backends:
        try:
            with _start_child(backend) as child:
                driver = child.call(_describe_driver, timeout_s=_PROBE_TIMEOUT_S)
        except (ChildCrashedError, ChildTimeoutError):
            continue
        if driver:
            return GlBackend(backend, driver)
    return None


def _is_disabled() -> bool:
    return os.environ.get("MUJOCO_GL", "").lower() in ("0", "disable", "disabled", "false", "off")


def find_gl() -> GlBackend | None:
    """Return the first backend that works, trying MUJOCO_GL first, or None."""
    preferred = filter(None, [os.environ.get("MUJOCO_GL")])
    return None if _is_disabled() else _find_working_backend(tuple(dict.fromkeys([*preferred, *_HEADLESS_BACKENDS])))


def require_gl() -> GlBackend:
    """Return `find_gl()`, or raise InputError with the packages to install."""
    if gl := find_gl():
        return gl
    cause = "MUJOCO_GL turns it off" if _is_disabled() else "no backend works here"
    raise InputError(
        f"the mujoco renderer needs GL, and {cause}; on Debian or Ubuntu, install libegl1 and libgl1-mesa-dri, "
        "or libosmesa6. The fast renderer needs none"
    )


def find_render_gl(config: RenderConfig) -> GlBackend | None:
    """Return the backend that `config`'s renderer needs, or None for the fast renderer."""
    return require_gl() if config.renderer == "mujoco" else None


def find_comparison_gl(config: RenderConfig) -> GlBackend | None:
    """Return a backend on which to compare the fast renderer with MuJoCo, or None if that is not possible.

    A probe takes a second, so a success is remembered until the host, its libraries or the GL variables change.
    """
    if config.renderer != "fast" or not has_dm_control():
        return None
    variables = sorted(item for item in os.environ.items() if re.search("GL|MESA|LD_LIBRARY|CUDA_VISIBLE", item[0]))
    environment = [socket.gethostname(), sys.prefix, variables, get_file_signature(Path("/etc/ld.so.cache"))]
    cache_name = f"gl/{hash_json(environment)}"
    if fields := read_cached_value(cache_name):
        return GlBackend(**fields)
    if gl := find_gl():
        write_cached_value(cache_name, vars(gl))
    return gl
