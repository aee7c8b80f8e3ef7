"""The Python environments, besides the checkout's own, that pods and tests run in."""

import os
import sys
import tomllib
import zlib
from dataclasses import dataclass
from pathlib import Path

from tests.sandbox.cache import CACHE, conda_create, install_once
from tests.sandbox.layout import CHECKOUT
from tests.sandbox.shell import run

OWN_RAY = "2.61.0"
OLDER_RAY = "2.46.0"
RAY_VERSION = os.environ.get("RAYINFRA_TEST_RAY") or OWN_RAY
RAY_RELEASE = tuple(int(number) for number in RAY_VERSION.split("."))

# Most of Ray's source, and none of it is imported in a pod.
_NOT_COMPILED = r"/(tests|ray/(air|llm|rllib|train|tune))/"


@dataclass(frozen=True)
class Interpreter:
    """A Python with its standard library alone."""

    version: str

    @property
    def folder(self):
        return CACHE / f"python-{self.version}"

    @property
    def python(self):
        return self.folder / "bin/python"

    def install(self):
        install_once(self.folder, lambda folder: conda_create(folder, f"python={self.version}"))


@dataclass(frozen=True)
class Environment:
    """A virtual environment, by default of the Python that runs the tests."""

    name: str
    requirements: tuple[str, ...]
    base: Interpreter | None = None

    @property
    def folder(self):
        recipe = repr((self.requirements, str(self._base_python)))
        return CACHE / f"{self.name}-{zlib.crc32(recipe.encode()):08x}"

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def packages(self):
        return next(self.folder.glob("lib/python*/site-packages"))

    @property
    def _base_python(self):
        return self.base.python if self.base else Path(sys.executable).resolve()

    def install(self):
        if self.base:
            self.base.install()
        install_once(self.folder, self._install_into)

    def _install_into(self, folder):
        run(self._base_python, "-m", "venv", folder)
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run(self.python, "-m", "pip", "install", "--no-compile", *self.requirements, env=env)
        if not self.base:  # Pods cannot write bytecode. Some packages ship invalid templates.
            run(self.python, "-m", "compileall", "-qq", "-x", _NOT_COMPILED, folder, check=False)


def ray(version):
    # Older releases break on these packages' later versions, and do not say so.
    pins = "click<8.3", "protobuf<6"
    # One test leaves Ray Data's actors behind, and CI does not run it on the older Ray.
    extras = "default,data" if version == RAY_VERSION else "default"
    return Environment(f"ray-{version}", (f"ray[{extras}]=={version}", *pins))


def _client_requirements():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    needed = [name for name in project["dependencies"] if not name.startswith("ray[")]
    return (*needed, "pytest", "pytest-timeout", "pytest-xdist", "trustme")


OLDEST, NEWEST = Interpreter("3.9"), Interpreter("3.13")
# Apart from the checkout's environment, because Serve's packages slow every start of Ray.
SERVE = Environment("serve", (f"ray[serve]=={OWN_RAY}",))
NEWEST_CLIENT = Environment("client", _client_requirements(), NEWEST)
OTHER_RAYS = {version: ray(version) for version in {OLDER_RAY, RAY_VERSION} - {OWN_RAY}}
ALL = [SERVE, *OTHER_RAYS.values(), NEWEST_CLIENT, OLDEST]
