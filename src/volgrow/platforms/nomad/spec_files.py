"""The volume files that a command was given, which hold what Nomad hides: secrets and mount flags."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from volgrow.core.errors import BadInput, Refused
from volgrow.spec.files import read_volume_file
from volgrow.spec.placeholders import placeholders
from volgrow.spec.volume import VolumeFile
from volgrow.workflow.platform import PlatformOptions

_SUFFIXES = (".hcl", ".json", ".volume")
_JOB_SUFFIXES = (".nomad.hcl", ".nomad.json", ".vars.hcl")


def _stamp(path: str) -> object:
    """Changes with a file's content. A pipe can be read only once, so its own never does."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_ctime_ns) if Path(path).is_file() and path != "-" else None


def _files_in(folder: str) -> Iterator[str]:
    for path in sorted(Path(folder).iterdir()):
        name = path.name.lower()
        is_special = path.exists() and not path.is_file()
        if name.endswith(_SUFFIXES) and not (name.endswith(_JOB_SUFFIXES) or name.startswith(".") or is_special):
            yield str(path)


class SpecFiles:
    def __init__(self, options: PlatformOptions, namespace: str) -> None:
        """`namespace` is that of a file that names none."""
        self._options, self._namespace = options, namespace
        self._read: dict[str, tuple[object, VolumeFile | BadInput]] = {}
        self._files: dict[tuple[str, str, bool], list[VolumeFile]] = defaultdict(list)
        self.problems: dict[str, str] = {}  # by the path that cannot be read
        self.refresh()

    def refresh(self) -> None:
        """Read whatever has changed, or a service would write old secrets over rotated ones."""
        paths: dict[str, str] = {}  # by the real path, so that a file which is named twice counts once
        self.problems = {}
        for given in self._options.spec_paths:
            try:
                for path in _files_in(given) if Path(given).is_dir() else [given]:
                    paths.setdefault(os.path.realpath(path), path)
            except OSError as error:
                self.problems[given] = f"{given}: cannot read it: {error.strerror}"
        self._read = {path: self._current(path) for path in paths.values()}
        self._files.clear()
        for path, (_, file) in self._read.items():
            if isinstance(file, BadInput):
                self.problems[path] = str(file)
            else:
                self._files[self._key(file)].append(file)

    def _current(self, path: str) -> tuple[object, VolumeFile | BadInput]:
        stamp = _stamp(path)
        if path in self._read and self._read[path][0] == stamp:
            return self._read[path]
        try:
            return stamp, read_volume_file(path)
        except BadInput as error:
            return stamp, error

    def _key(self, file: VolumeFile) -> tuple[str, str, bool]:
        return file.volume.namespace or self._namespace, file.label, file.host is not None

    def adopt(self, file: VolumeFile) -> None:
        """Take a file that is being applied as its volume's."""
        self._files[self._key(file)] = [file]

    def check_named(self, *, only_absent: bool) -> None:
        """A bad file in a folder concerns only its volume, but one that was named is a mistake in the command."""
        paths = [path for path in self._options.spec_paths if not (only_absent and Path(path).exists())]
        if named := [self.problems[path] for path in paths if path in self.problems]:
            raise BadInput("\n".join(named))

    def check_describes(self, namespace: str, label: str, *, is_host: bool) -> None:
        """Files that were named for one volume, none of them its own, are a mistake whatever else was said."""
        named = [file for files in self._files.values() for file in files if file.source in self._options.spec_paths]
        if named and not self.candidates(namespace, label, is_host=is_host):
            other_namespace, other, _ = self._key(named[0])
            problem = f"{named[0].source} describes another volume: {other} in namespace {other_namespace}"
            raise Refused(f"nomad/{label}: {problem}")

    def candidates(self, namespace: str, label: str, *, is_host: bool = False) -> list[VolumeFile]:
        return self._files.get((namespace, label, is_host), [])

    def file_for(self, namespace: str, volume_id: str) -> VolumeFile | None:
        """A CSI volume's file, if it has one. Refuses one that cannot be trusted with its secrets."""
        files = self.candidates(namespace, volume_id)
        if len(files) > 1:
            raise Refused(f"nomad/{volume_id}: both {files[0].source} and {files[1].source} define it; keep one")
        if not files and self.problems:
            problem = next(iter(self.problems.values())).splitlines()[0]
            raise Refused(f"nomad/{volume_id}: it has no file, unless it is one that cannot be read: {problem}")
        if files:
            self.check_filled(files[0])
        return files[0] if files else None

    def check_filled(self, file: VolumeFile) -> None:
        if (places := placeholders(file.volume)) and not self._options.literal_secrets:
            raise BadInput(
                f"{file.source}: {places[0]} looks like a template's placeholder, and Nomad would store it as it is, "
                "in place of any that works; fill it in, or pass --literal-secrets if it is meant"
            )

    def knows_secrets(self, file: VolumeFile | None) -> bool:
        return self._options.no_secrets or bool(file and file.states_secrets)

    def check_secrets(self, volume_id: str, file: VolumeFile | None) -> None:
        """Every write to a CSI volume that exists comes through here."""
        if self.knows_secrets(file):
            return
        source = (
            f"{file.source} has none. Add them there" if file else "none were given. Name its volume file with --spec"
        )
        raise Refused(
            f"nomad/{volume_id}: Nomad replaces a volume's secrets at every write and never shows them, and {source}. "
            "If it has none, pass --no-secrets or write `secrets {}` in its file",
            cause="expand-secret-missing",
        )

    def flags_for(self, namespace: str, label: str, *, is_host: bool = False) -> tuple[str, ...]:
        """What a suggested `resize` needs to write as this command would."""
        file = next(iter(self.candidates(namespace, label, is_host=is_host)), None)
        flags = ["--spec", file.source] if file and Path(file.source).is_file() else []
        if is_host:
            return tuple(flags)
        if file and self._options.literal_secrets and placeholders(file.volume):
            flags.append("--literal-secrets")
        # Never for a volume whose secrets came through a pipe: without them, it would erase them.
        if self.knows_secrets(file) and not (file.volume.secrets if file else self.problems):
            flags.append("--no-secrets")
        return tuple(flags)
