"""Volume files, and the command line run in this process, which spares each call the start of Python."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

from volgrow.cli.app import run

CAPABILITY = 'capability {{\n  access_mode = "{}"\n  attachment_mode = "{}"\n}}'


def write_volume_file(folder, volume_id="data", size="1GiB", *, plugin="scripted", more="", **settings):
    capability = CAPABILITY.format(settings.pop("access", "single-node-writer"), settings.pop("mode", "file-system"))
    fields = {"type": "csi", "id": volume_id, "name": volume_id, "plugin_id": plugin, "capacity_min": size, **settings}
    lines = [f"{key} = {json.dumps(value)}" for key, value in fields.items() if value is not None]
    path = folder / f"{len(list(folder.glob('*.hcl')))}.hcl"
    path.write_text("\n".join([*lines, capability, more, ""]))
    return path


@dataclass
class Ran:
    returncode: int
    stdout: str
    stderr: str

    @property
    def only(self):
        """The one object of `-o json`."""
        (found,) = json.loads(self.stdout)
        return found


def run_here(*arguments, expect=0):
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.multiple(sys, argv=["volgrow", *map(str, arguments)], stdin=io.StringIO()),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            code = run()
        except SystemExit as ending:
            code = ending.code
    ran = Ran(code, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())
    assert expect in (None, code), f"{arguments} exited {code}:\n{ran.stdout}{ran.stderr}"
    return ran
