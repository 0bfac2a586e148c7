"""One build of volgrow, seen from outside, and where a release's recordings are kept."""

import json
import re
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tests.support.programs import Program, run, unavailable

HERE = Path(__file__).parent
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


@dataclass(frozen=True)
class Build:
    checkout: Path

    @property
    def env(self):
        return {"PYTHONPATH": self.checkout / "src"}

    def python(self, *arguments, env=None, **options):
        return run(sys.executable, *arguments, env=self.env | (env or {}), **options)

    def __call__(self, *arguments, **options):
        return self.python("-m", "volgrow", *arguments, **options)

    def reports(self, *arguments, **options):
        return {each["target"]: each for each in json.loads(self(*arguments, "-o", "json", **options).stdout)}

    def start(self, log_path, *arguments):
        return Program([sys.executable, "-m", "volgrow", *arguments], log_path, self.env)


TODAY = Build(HERE.parents[1])


def build_of(commit, folder):
    """A release's own source, from the history, on today's dependencies."""
    if run("git", "-C", TODAY.checkout, "archive", f"--output={folder}/source.tar", commit, expect=None).returncode:
        unavailable(f"the commit {commit} is not in this clone: run `git fetch --unshallow`")
    run("tar", "-xf", "source.tar", cwd=folder)
    return Build(Path(folder))


@dataclass(frozen=True)
class Recording:
    folder: Path

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def write(self, name, value):
        (self.folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")

    def made_recent(self, text):
        """The text with its times moved on, as if it had been recorded today."""
        age = datetime.now(UTC) - datetime.fromisoformat(self.read("recording")["finished_at"])
        return _TIMESTAMP.sub(lambda found: f"{datetime.fromisoformat(found[0]) + age:%Y-%m-%dT%H:%M:%S}", text)


def recordings():
    return [Recording(found.parent) for found in sorted(HERE.glob("*/recording.json"))]


def losses(released, today, where=""):
    """What the release had and today's code lacks or has changed. A list may gain items only at its end."""
    if released == "required":  # an argument may gain a default
        return []
    if where.endswith("/required") and isinstance(today, str) and set(today.split()) <= set(released.split()):
        return []
    if isinstance(released, list) and isinstance(today, list):
        released, today = dict(enumerate(released)), dict(enumerate(today))
    if not (isinstance(released, dict) and isinstance(today, dict)):
        return [] if released == today else [f"{where} was {released!r} and is {today!r}"]
    gone = [f"{where}/{key} is gone" for key in released if key not in today]
    return gone + [
        loss for key in released if key in today for loss in losses(released[key], today[key], f"{where}/{key}")
    ]
