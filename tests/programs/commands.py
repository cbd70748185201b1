"""Running other programs to their end, and installing tokmap for them."""

import os
import subprocess
import sys

from tests.support import ROOT

UV = [sys.executable, "-m", "uv"]
_ENVIRONMENT = {"UV_NATIVE_TLS": "1", "UV_PYTHON_DOWNLOADS": "never", "CUDA_VISIBLE_DEVICES": ""}


def call(*command, cwd=None, **variables):
    """The finished process, whatever its status. `variables` are added to its environment."""
    environment = os.environ | _ENVIRONMENT | variables
    return subprocess.run([*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)


def succeed(*command, **options):
    """What a command prints. It must end with status 0."""
    result = call(*command, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def python_with(package, folder):
    """The interpreter of a new environment in `folder`, which has torch, tokmap and this package."""
    python, torch = folder / "env" / "bin" / "python", "torch==2.13.0"
    succeed(sys.executable, "-m", "venv", "env", cwd=folder)
    succeed(python, "-m", "pip", "install", "--no-compile", torch, cwd=folder)
    succeed(*UV, "pip", "install", "--python", python, torch, package, ROOT, cwd=folder)
    return python
