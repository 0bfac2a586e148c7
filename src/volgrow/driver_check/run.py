"""The list of checks, and running them."""

import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from volgrow.core.errors import BadInput, CannotLook, Refused
from volgrow.core.failures import Code
from volgrow.csi import csi_pb2 as pb
from volgrow.csi.client import CsiClient
from volgrow.csi.terms import DriverError, DriverInfo, NewVolume
from volgrow.driver_check import in_use, sizes
from volgrow.driver_check.scratch import CheckedDriver, Failed, Skipped, require_fresh_volumes


@dataclass(frozen=True, slots=True)
class Check:
    id: str
    run: Callable[[CheckedDriver], Awaitable[str]]
    consequence: str  # what a failure does to the driver's users


CHECKS = (
    Check(
        "capabilities",
        sizes.capabilities,
        "Callers cannot tell whether or when a volume may grow, so requests wait for ever or come at the wrong time.",
    ),
    Check(
        "reply-size",
        sizes.reply_size,
        "Callers record the size in the reply: the resize never finishes, or the record is wrong for good.",
    ),
    Check(
        "repeated-request",
        sizes.repeated_request,
        "After a timeout or a restart only the repeat's answer is seen: the resize sticks, or skips the filesystem.",
    ),
    Check(
        "smaller-request",
        sizes.smaller_request,
        "A late retry, or a request lowered after a failure, sticks, lowers the record or cuts off data.",
    ),
    Check(
        "limit-bytes",
        sizes.limit_bytes,
        "A volume can pass the ceiling that its owner set, such as Nomad's capacity_max, and cannot shrink back.",
    ),
    Check(
        "rounding",
        sizes.rounding,
        "Sizes such as 10G, which are no multiple of the backend's unit, fail or are recorded wrongly.",
    ),
    Check(
        "unknown-volume",
        sizes.unknown_volume,
        "A volume that is gone is retried at full speed or reported as grown, and nobody learns that it is gone.",
    ),
    Check(
        "in-use",
        in_use.in_use,
        "Users are misled about whether to stop their workload. Kubernetes relies on an OFFLINE driver's refusal.",
    ),
    Check(
        "node-step-declared",
        sizes.node_step_declared,
        "The kubelet waits for a step that cannot run, and no new pod can mount the volume.",
    ),
    Check(
        "node-expansion",
        in_use.node_expansion,
        "The disk is larger and paid for, but the claim never finishes, and most errors here keep pods from starting.",
    ),
    Check(
        "filesystem-grew",
        in_use.filesystem_grew,
        "The workload has no more room than before, even where the resize is reported as done.",
    ),
    Check("data-kept", in_use.data_kept, "Growing a volume puts the data on it out of reach."),
)


class CheckOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class CheckResult:
    check: Check
    outcome: CheckOutcome
    detail: str


@dataclass(frozen=True, slots=True)
class Verdict:
    driver: DriverInfo
    results: list[CheckResult]
    left_behind: list[str]

    @property
    def is_clean(self) -> bool:
        return not self.left_behind and all(result.outcome is not CheckOutcome.FAILED for result in self.results)


async def _result(check: Check, subject: CheckedDriver) -> CheckResult:
    try:
        return CheckResult(check, CheckOutcome.PASSED, await check.run(subject))
    except Skipped as reason:
        return CheckResult(check, CheckOutcome.SKIPPED, str(reason))
    except (Failed, DriverError, OSError) as error:
        return CheckResult(check, CheckOutcome.FAILED, str(error))


async def _serves_node(client: CsiClient) -> bool:
    try:
        await client.channel.call(pb.NodeGetInfoRequest(), pb.NodeGetInfoResponse)
    except DriverError as error:
        return error.code is not Code.UNIMPLEMENTED
    return True


async def run_checks(
    client: CsiClient, template: NewVolume, work_dir: str | None, tell: Callable[[str], None]
) -> Verdict:
    """Run every check on a volume of its own, one at a time. `tell` hears of volumes that could not be removed."""
    try:
        info = await client.describe()
    except DriverError as error:
        raise CannotLook(
            f"the driver does not answer; check that it runs and that you may use its socket: {error}"
        ) from error
    if "CREATE_DELETE_VOLUME" not in info.controller:
        raise Refused(f"{info.name} cannot create volumes at this endpoint, and the checks use only their own")
    serves_node = await _serves_node(client)
    try:
        folder = Path(tempfile.mkdtemp(prefix="volgrow-check-", dir=work_dir)).resolve()
    except OSError as error:
        raise BadInput(f"cannot make a folder in {work_dir}: {error.strerror}; give another --work-dir") from error
    subject = CheckedDriver(client=client, info=info, serves_node=serves_node, template=template, folder=folder)
    try:
        await require_fresh_volumes(subject)
        return Verdict(info, [await _result(check, subject) for check in CHECKS], subject.left_behind)
    finally:
        for volume in subject.left_behind:
            tell(f"could not remove the scratch volume {volume}; remove it by hand")
        with suppress(OSError):
            folder.rmdir()
