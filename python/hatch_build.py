# SPDX-License-Identifier: MIT
"""Adds the extensions and the command to a wheel. The Makefile builds them, as it always does."""

import importlib.metadata
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def cuda_settings() -> list[str]:
    """Point the Makefile at NVIDIA's wheels, whatever toolkit the machine has."""
    runtime, nvcc = (
        str(importlib.metadata.distribution(f"nvidia-cuda-{part}-cu12").locate_file(folder))
        for part, folder in (("runtime", "nvidia/cuda_runtime"), ("nvcc", "nvidia/cuda_nvcc"))
    )
    flags = ["-isystem", f"{runtime}/include", "-isystem", f"{nvcc}/include"]
    return [
        f"CUDA_HOME={runtime}",
        f"CUDA_CFLAGS={shlex.join(flags)}",
        f"CUDA_LIBS={shlex.join([f'{runtime}/lib/libcudart_static.a', '-lrt'])}",
    ]


class MakeHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("for an editable install, run `make python`")
        self._folder = tempfile.TemporaryDirectory()
        build = Path(self._folder.name)
        settings = [f"B={build}", f"PYTHON={shlex.quote(sys.executable)}", *cuda_settings()]
        subprocess.run(
            ["make", f"-j{os.cpu_count()}", *settings, "python-extensions", f"{build}/gpushare"],
            cwd=self.root,
            env={"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": ""},
            check=True,
        )

        for extension in (build / "python").rglob("*.so"):
            build_data["force_include"][str(extension)] = str(
                extension.relative_to(build / "python")
            )
        build_data["shared_scripts"][f"{build}/gpushare"] = "gpushare"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{sysconfig.get_platform().replace('-', '_')}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
