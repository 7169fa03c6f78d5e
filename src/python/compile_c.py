"""Tells setuptools how to compile the extension, and the `stagetimer` command that goes beside it."""

import re
import tempfile
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

API = Path(__file__).parents[1] / "api.h"
VERSION = re.findall(r'#define STAGETIMER_VERSION "(.*)"', API.read_text(encoding="utf-8"))[0]
COMMAND = "stagetimer.stagetimer"


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path().glob(pattern))


class Compile(build_ext):
    def finalize_options(self) -> None:
        for part in self.distribution.ext_modules or []:
            part.sources = files("src/cli/**/*.c" if part.name == COMMAND else "src/python/extension/*.c")
            part.depends = ["stagetimer.h", "src/python/compile_c.py", *files("src/**/*.h")]  # also for the sdist
            part.include_dirs = ["."]
            part.extra_compile_args = ["-pthread", "-fvisibility=hidden", "-O2", "-g0"]
        super().finalize_options()

    def get_ext_filename(self, fullname: str) -> str:
        """setuptools asks with the whole name, and with its last part."""
        return fullname.replace(".", "/") if COMMAND.endswith(fullname) else super().get_ext_filename(fullname)

    def has_zlib(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <zlib.h>\nint main(void) { return !zlibVersion(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], output_dir=folder)
                self.compiler.link_executable(objects, "probe", output_dir=folder, libraries=["z"])
            except (CompileError, LinkError):
                return False
        return True

    def build_extensions(self) -> None:
        if self.has_zlib():
            self.compiler.define_macro("STAGETIMER_ZLIB")
            self.compiler.add_library("z")
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name != COMMAND:
            super().build_extension(ext)
            return
        objects = self.compiler.compile(
            ext.sources, self.build_temp, include_dirs=ext.include_dirs, extra_postargs=ext.extra_compile_args
        )
        self.compiler.link_executable(objects, self.get_ext_fullpath(ext.name), extra_postargs=["-pthread"])
