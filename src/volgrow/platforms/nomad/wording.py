"""The commands in Nomad's remedies. Each repeats the file and flags that the user gave."""

import shlex

from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_exact, round_up
from volgrow.core.text import one_line
from volgrow.diagnosis.wording import Wording
from volgrow.platforms.nomad.facts import NomadView, as_nomad

_NEEDS_FLAGS = (
    "A write replaces its secrets, which Nomad hides, so add --spec with the path of its volume file, or --no-secrets "
    "if it has none. Given to this command, either is repeated here."
)


class NomadWording(Wording):
    @property
    def _facts(self) -> NomadView:
        return as_nomad(self._view)

    def fill(self, template: str) -> str:
        remedy = super().fill(template)
        is_incomplete = "\n  volgrow resize " in remedy and not (self._facts.write_flags or self._facts.host_id)
        return f"{remedy}\n{_NEEDS_FLAGS}" if is_incomplete else remedy

    def _resize(self, size_bytes: int | None, *flags: str) -> str:
        return super()._resize(size_bytes, *flags, *self._facts.write_flags)

    @property
    def _file(self) -> str | None:
        flags = self._facts.write_flags
        return flags[1] if flags[:1] == ("--spec",) else None

    def past_limit(self, size_bytes: int) -> str:
        """How to reach a size above capacity_max."""
        edit = f"Raise capacity_max to {format_exact(size_bytes)} or more in"
        if self._file is None:
            return f"{edit} its volume file, and name that file with --spec."
        return f"{edit} {self._file}, and then run:\n  {self._resize(size_bytes)}"

    @property
    def _largest_bytes(self) -> int:
        view = self._view
        return max(view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0)

    @property
    def _is_at_limit(self) -> bool:
        return 0 < (self._view.limit_bytes or 0) <= self._largest_bytes

    @property
    def one_step_more(self) -> str:
        if not self._is_at_limit:
            return f"Ask for a little more:\n  {self.a_little_more}"
        return self.past_limit(round_up(self._largest_bytes + 1, GIB if self._largest_bytes >= GIB else 64 * MIB))

    @property
    def more_room(self) -> str:
        view = self._facts
        if view.host_id and not (view.capacity_bytes and view.driver):
            return "Nomad cannot grow it. Free some space, or grow the filesystem on its node."
        advice = super().more_room
        if view.is_settled and self._is_at_limit:
            advice = f"It is at its limit. {self.past_limit(round_up(self._largest_bytes * 3 // 2, 64 * MIB))}"
        return f"{self._stop_jobs} {advice}" if view.host_id and view.users else advice

    @property
    def _stop_jobs(self) -> str:
        return f"Nomad changes a host volume only while its jobs ({one_line(', '.join(self._facts.jobs))}) are stopped."

    @property
    def once_unclaimed(self) -> str:
        view = self._facts
        command = self._apply(view.applied_file) if view.applied_file else self.again
        return f"{self._stop_jobs} That means downtime. Stop them, run this, and start them again:\n  {command}"

    @property
    def driver_log(self) -> str:
        if self._facts.host_id:
            return self.node_status
        return f"nomad plugin status -type csi -verbose {self.driver}"

    @property
    def node_status(self) -> str:
        return f"nomad node status {shlex.quote(self._facts.node_id)}"

    @property
    def volume_status(self) -> str:
        kind, name = ("host", shlex.quote(host_id)) if (host_id := self._facts.host_id) else ("csi", self.name)
        return f"nomad volume status -type {kind} -namespace {self.namespace} {name}"

    @property
    def up_to_backend(self) -> str:
        view = self._facts
        size_bytes = max(view.volume_bytes or 0, view.requested_bytes or 0)
        if view.volume_bytes is None and view.last_request:  # only the variable says how far the disk has grown
            size_bytes = max(size_bytes, min(view.last_request.requested_bytes, view.limit_bytes or MAX_BYTES))
        if size_bytes > (view.limit_bytes or MAX_BYTES):
            return f"The disk is beyond its limit. {self.past_limit(size_bytes)}"
        return (
            f"Ask for the disk's size, which repeats both steps and corrects the record:\n  {self._resize(size_bytes)}"
        )

    @property
    def raise_limit(self) -> str:
        if self._file is None:
            return "raise capacity_max in its volume file and apply that."
        flags = self._facts.write_flags[2:]
        return f"raise capacity_max in {self._file} and run:\n  {self._apply(self._file, *flags)}"

    def _apply(self, path: str, *flags: str) -> str:
        return shlex.join(["volgrow", "apply", "--nomad", path, *flags, "-n", self._view.namespace or "default"])

    @property
    def purge_variable(self) -> str:
        from volgrow.platforms.nomad.history import variable_path  # which loads the HTTP client

        return f"nomad var purge -namespace {self.namespace} {variable_path(self._view.name)}"

    @property
    def stop_lost_users(self) -> str:
        names = [shlex.quote(user.name) for user in self._facts.lost_users]
        return "\n".join(f"  nomad alloc stop -namespace {self.namespace} {name}" for name in names)
