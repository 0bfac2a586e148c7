"""What a remedy's placeholders stand for: real names, quoted for a shell, and the sizes that are legal."""

import re
import shlex

from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_exact, parse_size, round_up
from volgrow.diagnosis.room import describe_more_room
from volgrow.diagnosis.situation import Situation, Stage

# Only wordings whose figure has a unit, or is too large to be anything but bytes.
_MAXIMUM = re.compile(
    r"(?i)(?:maximum(?: allowed| supported)?(?: volume| disk)?(?: size| limit)?(?: is| of)?|largest size that fits is"
    r"|size limit):? \(?(\d{7,18}|\d{1,9} ?MiB|\d{1,6} ?[KMGT](?:i|i?B))\b"
)
# Stands for a name or size that a pasted text does not give. A command that would need it is never printed.
UNKNOWN_NAME = "\0"


def word(text: str) -> str:
    """A name from outside, as one word of a command."""
    return shlex.quote(" ".join(text.split()))


class Wording:
    """Each property is a placeholder; one that makes a command gives it whole. A platform subclasses this."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._view = situation.view

    def __getitem__(self, placeholder: str) -> str:
        return str(getattr(self, placeholder))

    def fill(self, template: str) -> str:
        return template.format_map(self).strip()

    @property
    def _target(self) -> str:
        return self._view.target

    def _volgrow(self, command: str, *arguments: str, target: str | None = None) -> str:
        view = self._view
        namespace = ["-n", view.target_namespace] if view.target_namespace else []
        return " ".join(
            map(word, ["volgrow", command, target or self._target, *arguments, *namespace, *view.command_flags])
        )

    def _resize(self, size_bytes: int | None, *flags: str) -> str:
        return self._volgrow("resize", format_exact(size_bytes) if size_bytes else "SIZE", *flags)

    @property
    def namespace(self) -> str:
        return word(self._view.namespace or "default")

    @property
    def name(self) -> str:
        return word(self._view.name)

    @property
    def driver(self) -> str:
        return word(self._view.driver) if self._view.driver else "the driver"

    @property
    def users(self) -> str:
        return ", ".join(word(user.name) for user in self._view.users or ()) or "none is known"

    @property
    def capacity(self) -> str:
        return format_exact(self._view.capacity_bytes) if self._view.capacity_bytes else "its present size"

    @property
    def allocated(self) -> str:
        return format_exact(self._view.allocated_bytes) if self._view.allocated_bytes else "the earlier size"

    @property
    def watch(self) -> str:
        return self._volgrow("status", "--watch")

    @property
    def explain(self) -> str:
        return self._volgrow("explain")

    @property
    def measure(self) -> str | None:
        """The command that shows the filesystem's size, on a platform where volgrow may be unable to."""
        return None

    @property
    def again(self) -> str:
        """The command that repeats the present request."""
        return self._resize(self._view.requested_bytes)

    @property
    def then_retry(self) -> str:
        return f"Then ask again:\n  {self.again}"

    @property
    def driver_log(self) -> str:
        """The command that leads to the driver's own account."""
        return self.explain

    @property
    def a_little_more(self) -> str:
        view = self._view
        largest = max(view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0)
        size, limit = round_up(largest + 1, GIB if largest >= GIB else 64 * MIB), view.limit_bytes
        return self._resize(min(size, limit) if limit and limit > largest else size)

    @property
    def more_room(self) -> str:
        return describe_more_room(self._view, self._resize, self.watch)

    @property
    def speakers_remedy(self) -> str:
        return "Raise the limit that the error names."

    @property
    def any_size(self) -> str:
        return self._resize(None)

    @property
    def lower(self) -> str:
        """How to ask for less, with the range that is legal."""
        view = self._view
        floor, ceiling, size_range = self._size_range()
        lines = [f"Ask for a size {size_range}, for example:", f"  {self._resize(self._smaller_size)}"]
        if meant := self._size_meant:
            lines[0] = f"{format_exact(meant)} was probably meant. Ask for that, or any size {size_range}:"
        if ceiling <= floor:
            lines = ["No larger size is possible within that limit."]
        if view.outcome_unknown:
            lines.append(f"That is served after the driver's final answer; until then {self.allocated} may be granted.")
        return "\n".join(lines)

    @property
    def _size_meant(self) -> int | None:
        """The same number in a smaller unit, if that is a size that could be granted."""
        floor, ceiling, _ = self._size_range()
        requested = self._view.requested_bytes or 0
        base = 1024 if requested % MIB == 0 and requested % 10**9 else 1000
        candidates = (requested // base**steps for steps in (1, 2, 3))
        return next((size for size in candidates if 0 < floor < size <= ceiling), None)

    @property
    def _smaller_size(self) -> int | None:
        floor, ceiling, _ = self._size_range()
        if self._size_meant or not floor:
            return self._size_meant
        if min(2 * floor, ceiling) == (self._view.requested_bytes or 0) - 1:
            return min(round_up((floor + ceiling) // 2, MIB), ceiling)
        return min(2 * floor, ceiling)

    def _size_range(self) -> tuple[int, int, str]:
        """The largest size that is too small, the largest that might work, and that range in words."""
        view = self._view
        has_grown = self._situation.stage is not Stage.NODE  # a node-only driver's backend size is just a record
        floor = max(view.capacity_bytes or 0, (view.volume_bytes or 0) if has_grown else 0)
        words = f"above {format_exact(floor) if floor else 'the present one'}"
        stated = [parse_size(found[1]) for fault in self._situation.faults if (found := _MAXIMUM.search(fault.message))]
        facts = self._situation.driver_facts
        limits = [*stated[:1], *filter(None, (view.limit_bytes, facts.max_bytes if facts else None))]
        refused = view.requested_bytes if (view.requested_bytes or 0) > floor else None
        if limits and (refused is None or min(limits) < refused):
            return floor, min(limits), f"{words} and at most {format_exact(min(limits))}"
        if refused is None:
            is_unknown = view.requested_bytes is None and self._situation.faults
            return floor, MAX_BYTES, f"{words} and below the one that failed" if is_unknown else words
        return floor, refused - 1, f"{words} and below {format_exact(refused)}"
