"""The functions that `volgrow` exports. They block; from a coroutine, call them through `asyncio.to_thread`."""

import asyncio
import logging
import os
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack

from volgrow.core.errors import BadInput as BadInput
from volgrow.core.errors import CannotLook as CannotLook
from volgrow.core.errors import NotFound as NotFound
from volgrow.core.errors import Refused as Refused
from volgrow.core.errors import Unfinished as Unfinished
from volgrow.core.errors import VolgrowError as VolgrowError
from volgrow.core.sizes import parse_size as parse_size
from volgrow.core.sizes import parse_size_request
from volgrow.core.targets import Scope
from volgrow.diagnosis.report import Finding as Finding
from volgrow.operations import drift as comparing
from volgrow.operations import explain as explaining
from volgrow.operations import procedures
from volgrow.operations import resize as resizing
from volgrow.operations import status as looking
from volgrow.operations import waste as surveying
from volgrow.operations.targets import parse_target
from volgrow.spec import files
from volgrow.spec.volume import VolumeFile as VolumeFile
from volgrow.spec.volume import VolumeSpec as VolumeSpec
from volgrow.workflow.drifts import Drift as Drift
from volgrow.workflow.drifts import DriftOptions
from volgrow.workflow.fields import change_fields, report_fields
from volgrow.workflow.following import ChangeOptions
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.moves import MigrateOptions, RebindOptions
from volgrow.workflow.moves import Move as Move
from volgrow.workflow.platform import Dialogue, PlatformOptions
from volgrow.workflow.statistics import prometheus_source
from volgrow.workflow.waste import HISTORY_DAYS, WasteOptions
from volgrow.workflow.waste import Waste as Waste

_log = logging.getLogger("volgrow")
_Result = TypeVar("_Result")
_PUBLIC_ERRORS = {kind.exit_code: kind for kind in (Refused, BadInput, Unfinished, CannotLook)}


class Where(TypedDict, total=False):
    namespace: str | None
    all_namespaces: bool
    selector: str | None
    kubeconfig: str | None
    context: str | None
    as_user: str | None
    storage_class: str | None
    state_dir: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeStatus:
    """The fields of `-o json`. A value that is not known is None."""

    target: str
    namespace: str | None
    state: str
    cause: str | None
    requested_bytes: int | None
    allocated_bytes: int | None
    volume_bytes: int | None
    capacity_bytes: int | None
    filesystem_bytes: int | None
    used_bytes: int | None
    findings: tuple[Finding, ...] = ()  # from `explain` and `resize`
    action: str | None = None  # from `resize`
    downtime_seconds: dict[str, float | None] | None = None  # from an offline resize, by pod
    unseen: tuple[str, ...] = ()  # what could not be read
    layers: tuple[dict[str, Any], ...] = ()  # under a mount, from the disks up
    commands: tuple[str, ...] = ()  # from a dry run on a mount
    seconds_until_full: int | None = None  # where a history of its use is known
    full: bool | None = None
    driver: str | None = None
    storage_class: str | None = None
    pods: tuple[str, ...] | None = None
    owner: str | None = None
    template: str | None = None


def _run(operation: Coroutine[Any, Any, _Result]) -> _Result:
    try:
        return asyncio.run(operation)
    except VolgrowError as error:
        # A platform's own error class is private, and its kind may depend on what the server answered.
        public = _PUBLIC_ERRORS[error.exit_code]
        if isinstance(error, public):
            raise
        raise public(str(error), cause=error.cause) from error


def _dialogue(*, yes: bool, allow_large: bool = False) -> Dialogue:
    def confirm(question: str, flag: str) -> None:
        if not {"--yes": yes, "--allow-large": allow_large}[flag]:
            raise BadInput(f"{question}\nPass {flag.removeprefix('--').replace('-', '_')}=True to go ahead.")

    return Dialogue(confirm, _log.info)


def read_volume_file(path: str | os.PathLike[str]) -> VolumeFile:
    """Read and check one Nomad volume file."""
    return files.read_volume_file(os.fspath(path))


def status(target: str = "host", **where: Unpack[Where]) -> list[VolumeStatus]:
    """Each layer's size, and the state, of every volume that the target names."""
    reports = _run(looking.status(parse_target(target), Scope(**where)))
    return [VolumeStatus(**report_fields(report), unseen=report.view.unseen) for report in reports]


def explain(target: str = "host", **where: Unpack[Where]) -> list[VolumeStatus]:
    """`status`, with the findings that say why a volume is stuck and what to do."""
    reports = _run(explaining.explain(parse_target(target), Scope(**where)))
    return [
        VolumeStatus(**report_fields(report), findings=report.findings, unseen=report.view.unseen) for report in reports
    ]


def waste(
    target: str = "pvc",
    *,
    price: float | None = None,
    image: str | None = None,
    history_days: int = HISTORY_DAYS,
    prometheus_url: str | None = None,
    prometheus_token_file: str | None = None,
    prometheus_ca_file: str | None = None,
    prometheus_headers: Sequence[str] = (),
    prometheus_labels: Sequence[str] = (),
    **where: Unpack[Where],
) -> list[Waste]:
    """The Kubernetes volumes that are oversized, unused or left over, largest gain first. Logs what it cannot read."""
    source = prometheus_source(
        prometheus_url, prometheus_token_file, prometheus_ca_file, prometheus_headers, prometheus_labels
    )
    options = WasteOptions(
        price=price, image=image, history_days=history_days, platform=PlatformOptions(prometheus=source)
    )
    found = _run(surveying.waste(parse_target(target), Scope(**where), options))
    for phrase in found.unseen:
        _log.warning("not seen: %s", phrase)
    return found.rows


def resize(
    target: str,
    size: str | int,
    *,
    dry_run: bool = False,
    wait: bool = True,
    timeout_seconds: float | None = 300,
    yes: bool = False,
    allow_large: bool = False,
    template: str | None = None,
    claims_only: bool = False,
    owner: bool = False,
    offline: bool = False,
    hold: str | None = None,
    finish: bool = False,
    image: str | None = None,
    pod_overrides: str | None = None,
    spec_file: str | None = None,
    no_secrets: bool = False,
    literal_secrets: bool = False,
    per_alloc: bool = False,
    key_file: str | None = None,
    same_disks: bool = False,
    move_swap: bool = False,
    add_disks: Sequence[str] = (),
    **where: Unpack[Where],
) -> list[VolumeStatus]:
    """Grow to a number of bytes, or to a size such as "20GiB" or "+25%".

    A request that is refused raises. One that was accepted is returned, whether its state is ready or not.
    """
    options = ResizeOptions(
        dry_run=dry_run,
        wait=wait,
        timeout_seconds=timeout_seconds,
        template=template,
        claims_only=claims_only,
        owner=owner,
        offline=offline,
        hold=hold,
        finish=finish,
        image=image,
        pod_overrides=pod_overrides,
        platform=PlatformOptions(
            spec_paths=(spec_file,) if spec_file else (),
            no_secrets=no_secrets,
            literal_secrets=literal_secrets,
            per_alloc=per_alloc,
            key_file=key_file,
            same_disks=same_disks,
            move_swap=move_swap,
            new_disks=tuple(add_disks),
        ),
    )
    request = parse_size_request(size if isinstance(size, str) else f"{size}B")
    dialogue = _dialogue(yes=yes, allow_large=allow_large)
    changes = _run(resizing.resize(parse_target(target), request, Scope(**where), options, dialogue))
    for change in changes:
        if change.error:
            _log.error(change.error)
    return [
        VolumeStatus(**change_fields(change), findings=change.report.findings, unseen=change.report.view.unseen)
        for change in changes
    ]


def drift(
    target: str = "pvc", *, repo: str | os.PathLike[str] | None = None, write: bool = False, **where: Unpack[Where]
) -> list[Drift]:
    """Each size that is declared below the real one. With `repo`, its file and line; with `write`, it is raised."""
    options = DriftOptions(repo=None if repo is None else os.fspath(repo), write=write)
    return _run(comparing.drift(parse_target(target), Scope(**where), options, _log.warning))


def rebind(
    target: str,
    *,
    volume: str | None = None,
    class_name: str | None = None,
    dry_run: bool = False,
    timeout_seconds: float | None = 300,
    yes: bool = False,
    **where: Unpack[Where],
) -> list[Move]:
    """Recreate a PVC on its own PV, or on another that is retained, at that PV's real size."""
    options = RebindOptions(volume=volume, class_name=class_name, dry_run=dry_run, timeout_seconds=timeout_seconds)
    return _run(procedures.rebind(parse_target(target), Scope(**where), options, _dialogue(yes=yes)))


def migrate(
    target: str,
    *,
    image: str | None = None,
    pod_overrides: str | None = None,
    size: str | int | None = None,
    class_name: str | None = None,
    checksum: bool = True,
    allow_large: bool = False,
    allow_small: bool = False,
    template: str | None = None,
    claims_only: bool = False,
    dry_run: bool = False,
    timeout_seconds: float | None = 300,
    yes: bool = False,
    **where: Unpack[Where],
) -> list[Move]:
    """Copy a PVC, or each of a StatefulSet's, to a new volume under the same name. The old PV is kept."""
    options = MigrateOptions(
        image=image,
        pod_overrides=pod_overrides,
        size_bytes=None if size is None else procedures.parse_new_size(size if isinstance(size, str) else f"{size}B"),
        class_name=class_name,
        checksum=checksum,
        allow_small=allow_small,
        template=template,
        claims_only=claims_only,
        dry_run=dry_run,
        timeout_seconds=timeout_seconds,
    )
    dialogue = _dialogue(yes=yes, allow_large=allow_large)
    return _run(procedures.migrate(parse_target(target), Scope(**where), options, dialogue))


def delete(
    target: str,
    *,
    dry_run: bool = False,
    timeout_seconds: float | None = 300,
    yes: bool = False,
    **where: Unpack[Where],
) -> str:
    """Free a pv/NAME that a migration or a rebind left behind. Returns a sentence on what has become of it."""
    options = ChangeOptions(dry_run=dry_run, timeout_seconds=timeout_seconds)
    return _run(procedures.delete_pv(parse_target(target), Scope(**where), options, _dialogue(yes=yes)))


def abort(
    target: str,
    *,
    dry_run: bool = False,
    timeout_seconds: float | None = 300,
    yes: bool = False,
    **where: Unpack[Where],
) -> list[dict[str, Any]]:
    """Undo the interrupted procedures of a PVC or a StatefulSet. Returns the fields of `-o json` for each."""
    options = ChangeOptions(dry_run=dry_run, timeout_seconds=timeout_seconds)
    aborted = _run(procedures.abort(parse_target(target), Scope(**where), options, _dialogue(yes=yes)))
    return [each.fields for each in aborted]
