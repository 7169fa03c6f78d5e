"""Tells setuptools how to compile the extension, and the `stagetimer` command that goes beside it."""

import os
import re
import tempfile
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

API = Path(__file__).parents[1] / "api.h"
VERSION = re.findall(r'#define STAGETIMER_VERSION "(.*)"', API.read_text(encoding="utf-8"))[0]
COMMAND = "stagetimer.stagetimer"
FLAGS = ["-pthread", "-fvisibility=hidden", "-g0", *([] if "-O" in os.environ.get("CFLAGS", "") else ["-O2"])]
QUICKER = ["-flto", "-fno-plt"]  # a stage passes through several of the extension's files


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path().glob(pattern))


class Compile(build_ext):
    def finalize_options(self) -> None:
        for part in self.distribution.ext_modules or []:
            part.sources = files("src/cli/**/*.c" if part.name == COMMAND else "src/python/extension/*.c")
            part.depends = ["stagetimer.h", "src/python/compile_c.py", *files("src/**/*.h")]  # also for the sdist
            part.include_dirs = ["."]
        super().finalize_options()

    def get_ext_filename(self, fullname: str) -> str:
        """setuptools asks with the whole name, and with its last part."""
        if COMMAND.endswith(fullname):
            return fullname.replace(".", "/")
        return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def builds(self, program: str, flags: list[str], libraries: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(program)
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, libraries, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True

    def build_extensions(self) -> None:
        if self.builds("#include <zlib.h>\nint main(void) { return !zlibVersion(); }\n", [], ["z"]):
            self.compiler.define_macro("STAGETIMER_ZLIB")
            self.compiler.add_library("z")
        has_lto = self.builds("int main(void) { return 0; }\n", QUICKER, [])
        for part in self.extensions:
            flags = FLAGS + QUICKER if has_lto and part.name != COMMAND else FLAGS
            part.extra_compile_args = part.extra_link_args = flags
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name != COMMAND:
            super().build_extension(ext)
            return
        objects = self.compiler.compile(
            ext.sources, self.build_temp, include_dirs=ext.include_dirs, extra_postargs=ext.extra_compile_args
        )
        self.compiler.link_executable(objects, self.get_ext_fullpath(ext.name), extra_postargs=FLAGS)
