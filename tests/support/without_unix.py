"""volgrow as it would run on Windows, as far as hiding what Windows lacks can show. Alone, it only imports."""

import asyncio
import importlib
import os
import pkgutil
import signal
import sys

import aiohttp  # noqa: F401, since libraries must see the real platform

_MODULES = "fcntl pwd grp resource termios tty uvloop grpc google"
_NAMES = {
    signal: "SIGHUP SIGPIPE SIGKILL",
    os: "getuid geteuid statvfs uname chown fchown fchmod major minor makedev O_NOFOLLOW O_DIRECTORY O_CLOEXEC",
}
_PORTABLE = "autoscale cli core diagnosis kube operations paste platforms.kubernetes platforms.nomad spec workflow"


def _unsupported(*_):
    raise NotImplementedError


def main():
    importlib.import_module("typer")
    sys.modules.update(dict.fromkeys(_MODULES.split()))
    for module, names in _NAMES.items():
        for name in names.split():
            delattr(module, name)
    asyncio.SelectorEventLoop.add_signal_handler = _unsupported
    sys.platform = "other"
    if sys.argv[1:]:
        return importlib.import_module("volgrow.__main__").main()
    importlib.import_module("volgrow.library")
    for package in (importlib.import_module(f"volgrow.{name}") for name in _PORTABLE.split()):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
