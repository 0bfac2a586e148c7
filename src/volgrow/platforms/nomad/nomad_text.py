"""What Nomad's errors, volume files and `node status` show, as a view that meets the same rules as a live volume."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from volgrow.core.errors import BadInput
from volgrow.core.sizes import format_size, parse_size
from volgrow.core.view import Fault, Layer
from volgrow.diagnosis.drivers import driver_named_in
from volgrow.diagnosis.matcher import Basis, recognise
from volgrow.diagnosis.report import Unseen
from volgrow.diagnosis.speaker_facts import SpeakerFacts, Statement
from volgrow.diagnosis.wording import UNKNOWN_NAME, word
from volgrow.paste.df_table import df_rows
from volgrow.paste.messages import RESIZE, is_a_persons, says_it_failed
from volgrow.paste.readings import TextReading, Unnamed
from volgrow.paste.speakers import Speakers
from volgrow.platforms.nomad.causes import RULEBOOK
from volgrow.platforms.nomad.facts import NomadView

_NAME = r"([\w.\[\]-]{1,128})"
_ID = re.compile(rf'^\W{{0,8}}(?:id|volume_id) {{0,40}}= "{_NAME}"|\bvolume(?:_id=| \\?"){_NAME}', re.MULTILINE)
_REQUEST = re.compile(r'capacity_min {0,40}= (?:"[\w. ]{1,20}" -> )?"(\d[\w. ]{0,20})"')
_ON_A_NODE = re.compile(r"(?i)node ?(?:expand|stage|publish|plugin)")
# `nomad node status` gives what the scheduler may hand out, and then what the disk has.
_DISK = r"[^\n]*\n[^\n]*Disk[^\n]*\n\S+ MHz +\S+ \w+/\S+ \w+ +\S+ \w+/(\d[\d.]{0,8} [KMGT]iB)"
_ALLOCATABLE, _REAL = re.compile(f"Allocated Resources{_DISK}"), re.compile(f"Host Resource Utilization{_DISK}")
_FREE_AT_START = re.compile(r'unique\.storage\.bytesfree[\s"=:]{1,40}(\d{1,19})')
_DEVICE = re.compile(r'unique\.storage\.volume[\s"=:]{1,40}([^\s"]+)')
_MOST_FAULTS = 3


class UnnamedNomadView(Unnamed, NomadView):
    __slots__ = ()


def read_nomad_text(text: str, speakers: Speakers, name: str | None, namespace: str | None) -> list[TextReading]:
    statements = [*_stale_size(text), *speakers.statements("nomad")]
    faults = _faults(text, speakers, {each.line for each in statements if each.basis is not Basis.SECOND_HAND})
    if any(recognise(fault.message, fault.layer) for fault in faults):  # the driver's own words overrule Nomad's guess
        statements = [each for each in statements if each.basis is not Basis.SECOND_HAND]
    if not (statements or faults):
        return []
    name = name or next((found[1] or found[2] for found in _ID.finditer(text)), None)
    requested_bytes = None
    with suppress(BadInput):
        requested_bytes = next((parse_size(size) for size in _REQUEST.findall(text) if faults), None)
    check = f"volgrow explain {word(f'nomad/{name}') if name else 'nomad'}" + (
        f" -n {word(namespace)}" if namespace else ""
    )
    view = (NomadView if name else UnnamedNomadView)(
        rulebook=RULEBOOK,
        name=name or UNKNOWN_NAME,
        namespace=namespace,
        now=datetime.now(UTC),
        driver=driver_named_in(text),
        requested_bytes=requested_bytes,
        volume_bytes=None,
        capacity_bytes=None,
        faults=faults,
        request_dropped=bool(faults),
        unseen=(Unseen.until("the volume's sizes, its use and its allocations. To see", check),),
    )
    return [TextReading(view=view, check=check, statements=statements)]


def _faults(text: str, speakers: Speakers, explained: set[str]) -> tuple[Fault, ...]:
    """What a plugin answered when it was asked to grow a volume, newest first."""
    lines = (line.strip() for line in reversed(text.split("\n")) if RESIZE.search(line) and says_it_failed(line))
    errors = [
        line for line in dict.fromkeys(lines) if not is_a_persons(line) and " ".join(line.split()) not in explained
    ]
    return tuple(
        Fault(Layer.NODE if _ON_A_NODE.search(line) else Layer.CONTROLLER, line)
        for line in errors[:_MOST_FAULTS]
        if speakers.may_be_a_drivers(line)
    )


def _disk_sizes(text: str) -> tuple[int, int] | None:
    """What a client hands out and what its disk offers, from its status, or from its attributes beside a `df`."""
    if (allocatable := _ALLOCATABLE.search(text)) and (real := _REAL.search(text)):
        return parse_size(allocatable[1]), parse_size(real[1])
    if (free := _FREE_AT_START.search(text)) and (device := _DEVICE.search(text)):
        spaces = (row.space for row in df_rows(text) if row.device == device[1])
        return next(((int(free[1]), space[2]) for space in spaces if space), None)
    return None


def _stale_size(text: str) -> list[Statement]:
    sizes = _disk_sizes(text)
    # Older versions hand out only what was free at the start, so a small gap means nothing.
    if sizes is None or sizes[0] * 2 > sizes[1]:
        return []
    line = f"it hands out {format_size(sizes[0])} of a disk that offers {format_size(sizes[1])}"
    return [Statement(SpeakerFacts(title="Nomad", role="nomad"), "client-size-stale", Basis.MEANING, line)]
