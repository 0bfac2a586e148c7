"""What a person sees and is asked, on a real pseudo-terminal."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
import typer

from tests.support.host import run_here, write_volume_file
from tests.support.programs import VOLGROW
from volgrow import __version__
from volgrow.cli.app import app

COMMANDS = sorted(set(typer.main.get_command(app).commands) - {"resizer"})


def on_terminal(*arguments, typed="", **environment):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", **environment}
    with subprocess.Popen([VOLGROW, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as command:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as screen:
            try:
                while chunk := screen.read(4096):
                    shown += chunk
            except OSError:  # the other end has closed
                pass
    return command.returncode, shown.decode()


@pytest.fixture
def data(state_dir, tmp_path):
    run_here("apply", write_volume_file(tmp_path, size="16MiB", plugin="volgrow-loop"))


@pytest.mark.parametrize("command", [*COMMANDS, "plugin add", "plugin list", "plugin remove"])
def test_every_command_has_an_example(command):
    examples = run_here(*command.split(), "--help").stdout.partition("Example")[2]
    assert f"volgrow {command}" in examples


def test_the_sidecar_has_an_example_whose_flags_it_takes(volgrow):
    example = volgrow("resizer", "--help").stdout.partition("Example: volgrow ")[2]
    assert __version__ in volgrow(*example.split(), "--version").stdout and example.startswith("resizer --")


def test_the_version_is_printed():
    assert run_here("--version").stdout == f"volgrow {__version__}\n"


@pytest.mark.slow
def test_the_shell_can_complete_a_command(volgrow):
    asking = {"_VOLGROW_COMPLETE": "complete_bash", "COMP_WORDS": "volgrow unm", "COMP_CWORD": "1"}
    assert volgrow(env=asking).stdout.split() == ["unmount"]


@pytest.mark.slow
def test_only_a_yes_deletes(data):
    code, shown = on_terminal("delete", "data", typed="\n")
    assert code == 1 and "cannot be undone" in shown
    assert on_terminal("delete", "data", typed="y\n")[0] == 0
    assert run_here("status", "-o", "json").stdout == "[]\n"


@pytest.mark.slow
def test_colour_needs_a_terminal_and_honours_no_color(data):
    assert "\x1b[33munmeasured" in on_terminal("status", NO_COLOR="")[1]
    assert "\x1b" not in on_terminal("status", NO_COLOR="1")[1] + run_here("status").stdout


def test_markup_and_escape_codes_in_a_name_stay_text(state_dir):
    assert "[red]x\\x1b[2J" in run_here("status", "[red]x\x1b[2J", expect=1).stderr


@pytest.mark.slow
def test_watching_prints_one_object_for_each_change(data, start):
    watch = start(
        VOLGROW, "status", "--watch", "-o", "json", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    watch.wait_for_log('"capacity_bytes": 16777216')
    run_here("resize", "data", "32MiB")
    watch.wait_for_log('"capacity_bytes": 33554432')
    watch.process.send_signal(signal.SIGINT)
    assert watch.process.wait(60) == 0
    lines = watch.log().splitlines()
    assert len(set(lines)) == len(lines) and json.loads(lines[-1])["state"] == "ready"


@pytest.mark.parametrize("command", ["status", "resizer"])
def test_ctrl_c_while_starting_is_no_traceback(volgrow, tmp_path, command):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def interrupt(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'volgrow.core.errors':\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "sys.addaudithook(interrupt)\n"
    )
    assert volgrow(command, "--help", env={"PYTHONPATH": str(tmp_path)}, expect=130).stderr == ""


@pytest.mark.slow
def test_a_result_that_cannot_be_printed_is_no_traceback(state_dir):
    def status(stdout):
        return subprocess.run([VOLGROW, "status", "-o", "json"], stdout=stdout, stderr=subprocess.PIPE, text=True)

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as unread, Path("/dev/full").open("w") as full:
        cut_off, out_of_space = status(unread), status(full)
    assert (cut_off.returncode, cut_off.stderr) == (141, "")
    assert out_of_space.returncode == 1 and out_of_space.stderr.startswith("error: cannot print the result")


def test_a_table_keeps_the_spaces_in_a_name(tmp_path):
    assert "a  b" in run_here("validate", write_volume_file(tmp_path, "a  b")).stdout
