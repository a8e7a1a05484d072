"""Run a program, and the Python processes that it starts, with ortkit as its `onnxruntime`."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_USAGE = "usage: python -m ortkit.compat (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGUMENT ...]"


def _interpreter_flags() -> list[str]:
    """Those before `-m ortkit.compat`. The `m` may end a cluster, as in `-um`."""
    *flags, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    last = module.partition("mortkit.compat")[0] if module.startswith("-") else flags.pop()[:-1]
    return flags if last == "-" else [*flags, last]


def _command(program: str, *arguments: str) -> list[str]:
    """A name that is no file here is a command: this environment's, or else one on PATH."""
    python = [sys.executable, *_interpreter_flags()]
    if program.startswith("-") or Path(program).is_file() or Path(program, "__main__.py").exists():
        return [*python, program, *arguments]
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (found := shutil.which(program, path=folders)):
        return [*python, program, *arguments]  # for Python to say that there is no such file
    with open(found, "rb") as file:
        first = file.readline(1024)
    # Another environment's Python may lack ortkit, and would use the official package in silence.
    is_python = first.startswith(b"#!") and b"python" in first
    return [*(python if is_python else []), found, *arguments]


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\n{__doc__}")
        return 0
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        print(_USAGE, file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("Under -E, -I or -S, call ortkit.compat.install() instead.", file=sys.stderr)
        return 2
    # A fresh interpreter gives the program its own __main__, sys.argv and sys.path.
    folders = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    command = _command(*arguments)
    if os.name == "posix":
        os.execv(command[0], command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
