"""volgrow check-driver"""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from volgrow.cli.options import Format, Output, seconds
from volgrow.cli.output import note, print_json, print_table, say
from volgrow.cli.terminal import Terminal
from volgrow.core.errors import BadInput, ExitCode
from volgrow.core.sizes import KIB, MAX_BYTES, MIB, parse_size
from volgrow.core.text import decode_text

if TYPE_CHECKING:
    from volgrow.driver_check.run import Verdict

_MAX_VALUE_BYTES = 64 * KIB
_NO_LIMIT_SECONDS = 365 * 24 * 3600


def _from_file(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_VALUE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read the file after an @: {error.strerror}") from error  # it may be a secret itself
    if len(data) > _MAX_VALUE_BYTES:
        raise BadInput(f"{path} is larger than 64KiB, too large for a value")
    if not (value := decode_text(data, path).rstrip()):
        raise BadInput(f"{path} is empty; for an empty value write KEY=")
    return value


def _utf8(flag: str, text: str) -> str:
    if text != text.encode(errors="replace").decode():
        raise BadInput(f"{flag} must be UTF-8 text")
    return text


def _pairs(flag: str, entries: list[str] | None) -> dict[str, str]:
    pairs = {}
    for entry in entries or ():
        key, equals, value = _utf8(flag, entry).partition("=")
        if not (key and equals):
            raise BadInput(f"{flag} takes KEY=VALUE or KEY=@FILE")
        pairs[key] = _from_file(value[1:]) if value.startswith("@") else value
    return pairs


def _print(verdict: "Verdict", output: Format) -> None:
    failed = [result for result in verdict.results if result.outcome == "failed"]
    if output is Format.JSON:
        checks = [
            {
                "check": result.check.id,
                "result": result.outcome,
                "detail": result.detail,
                "consequence": result.check.consequence if result in failed else None,
            }
            for result in verdict.results
        ]
        driver = verdict.driver
        print_json(
            {"driver": driver.name, "version": driver.version, "checks": checks, "left_behind": verdict.left_behind}
        )
        return
    print_table(("CHECK", "RESULT", "DETAIL"), [(each.check.id, each.outcome, each.detail) for each in verdict.results])
    for result in failed:
        say(f"\n{result.check.id}: {result.check.consequence}")
    outcomes = [result.outcome.value for result in verdict.results]
    counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped"))
    say(f"\n{verdict.driver.name} {verdict.driver.version}: {counts}")


def check_driver(
    endpoint: Annotated[str, typer.Argument(metavar="ENDPOINT", help="The driver's socket: unix://PATH or PATH.")],
    size: Annotated[
        str,
        typer.Option("--size", metavar="SIZE", help="A scratch volume's first size. It may grow to three times this."),
    ] = "1GiB",
    fs_type: Annotated[str, typer.Option(metavar="TYPE", help="Default: the driver's choice.")] = "",
    block: Annotated[bool, typer.Option("--block", help="Use raw block volumes.")] = False,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For CreateVolume; may be repeated.")
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="For every call; may be repeated. KEY=@FILE reads a file."),
    ] = None,
    work_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where to mount. The driver must see the same path.")
    ] = None,
    timeout: Annotated[str, typer.Option("--timeout", metavar="DURATION", help="The deadline of each call.")] = "2m",
    output: Output = Format.TABLE,
) -> None:
    """Test a CSI driver's expansion on scratch volumes, which are created and removed.

    Example: volgrow check-driver unix:///run/my-driver/csi.sock --fs-type xfs
    """
    from volgrow.csi.client import CsiClient
    from volgrow.csi.terms import Access, AccessMode, NewVolume
    from volgrow.driver_check.run import run_checks

    size_bytes, call_seconds = parse_size(size), seconds(timeout) or _NO_LIMIT_SECONDS
    if not 4 * MIB <= size_bytes <= MAX_BYTES // 4:
        raise BadInput(f"--size is {size}; give one from 4MiB to 1EiB")
    if block and fs_type:
        raise BadInput("a raw block volume has no filesystem; give either --block or --fs-type")
    template = NewVolume(
        name="",
        accesses=(Access(AccessMode.SINGLE_NODE_WRITER, is_block=block, fs_type=_utf8("--fs-type", fs_type)),),
        required_bytes=size_bytes,
        parameters=_pairs("--parameter", parameter),
        secrets=_pairs("--secret", secret),
    )

    async def check() -> "Verdict":
        async with CsiClient(endpoint, call_seconds) as client:
            return await run_checks(client, template, work_dir, note)

    # A cancelled CI job should remove its scratch volume, as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` starts us with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    verdict = Terminal().run(check())
    _print(verdict, output)
    raise typer.Exit(ExitCode.DONE if verdict.is_clean else ExitCode.FAILED)
