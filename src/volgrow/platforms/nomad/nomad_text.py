"""What Nomad's errors, volume files and `node status` show, as a view that meets the same rules as a live volume."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from volgrow.core.errors import BadInput
from volgrow.core.sizes import parse_size
from volgrow.core.view import Fault, Layer
from volgrow.diagnosis.drivers import driver_named_in
from volgrow.diagnosis.matcher import Basis, recognise
from volgrow.diagnosis.report import Unseen
from volgrow.diagnosis.speaker_facts import SpeakerFacts, Statement
from volgrow.diagnosis.wording import UNKNOWN_NAME, word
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


def _stale_size(text: str) -> list[Statement]:
    allocatable, real = _ALLOCATABLE.search(text), _REAL.search(text)
    # Older versions hand out only what was free at the start, so a small gap means nothing.
    if not (allocatable and real) or parse_size(allocatable[1]) * 2 > parse_size(real[1]):
        return []
    line = f"it hands out {allocatable[1]} of a disk that has {real[1]}"
    return [Statement(SpeakerFacts(title="Nomad", role="nomad"), "client-size-stale", Basis.MEANING, line)]
