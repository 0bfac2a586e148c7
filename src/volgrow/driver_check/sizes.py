"""Checks of what a driver answers. Each returns what it saw, or raises `Failed` or `Skipped`."""

from volgrow.core.failures import Code
from volgrow.core.sizes import format_exact
from volgrow.csi.terms import DriverError
from volgrow.driver_check.scratch import CheckedDriver, Failed, Scratch, Skipped, scratch_volume

_REFUSALS_OF_A_RANGE = (Code.OUT_OF_RANGE, Code.INVALID_ARGUMENT)


def _exchange(asked: int, answered: int) -> str:
    return f"asked for {format_exact(asked)}, answered {format_exact(answered) if answered else 0}"


async def _require_truthful(volume: Scratch, asked: int, answered: int) -> None:
    # Only the node may leave the size out.
    if answered < asked and (answered or not volume.info.node_only):
        raise Failed(_exchange(asked, answered))
    listed = await volume.listed_bytes()
    if listed not in (None, answered):
        raise Failed(f"{_exchange(asked, answered)}, but then lists the volume with {format_exact(listed or 0)}")


async def capabilities(subject: CheckedDriver) -> str:
    info = subject.info
    modes = sorted(info.plugin & {"ONLINE", "OFFLINE"})
    if not (info.controller_expands or info.node_expands):
        raise Failed("neither the controller nor the node has EXPAND_VOLUME")
    if len(modes) != 1:
        raise Failed(f"the plugin declares {'both ONLINE and OFFLINE' if modes else 'neither ONLINE nor OFFLINE'}")
    if info.offline_only and not info.controller_expands:
        raise Failed("OFFLINE needs the controller's EXPAND_VOLUME")
    halves = [
        name for name, expands in (("controller", info.controller_expands), ("node", info.node_expands)) if expands
    ]
    return f"{modes[0]}, on the {' and the '.join(halves)}"


async def reply_size(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        wanted = 2 * volume.first_bytes
        reply = await volume.expand(wanted)
        await _require_truthful(volume, wanted, reply.size_bytes)
        return _exchange(wanted, reply.size_bytes)


async def repeated_request(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        wanted = 2 * volume.first_bytes
        first, second = await volume.expand(wanted), await volume.expand(wanted)
        if second.size_bytes != first.size_bytes:
            raise Failed(f"{_exchange(wanted, first.size_bytes)}; then {_exchange(wanted, second.size_bytes)}")
        if first.node_step and not second.node_step:
            raise Failed("the repeat dropped node_expansion_required, although no node step had run")
        return "the same answer twice"


async def smaller_request(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        grown = await volume.expand(2 * volume.first_bytes)
        listed_before = await volume.listed_bytes() or 0
        reply = await volume.expand(volume.first_bytes)
        seen = _exchange(volume.first_bytes, reply.size_bytes)
        if reply.size_bytes < grown.size_bytes:
            raise Failed(f"on a volume of {format_exact(grown.size_bytes)}: {seen}")
        if (listed := await volume.listed_bytes()) and listed < listed_before:
            raise Failed(f"the volume shrank from {format_exact(listed_before)} to {format_exact(listed)}")
        return seen


async def limit_bytes(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        # No room to round up, and then a limit below the request, which no size can meet.
        limit = 2 * volume.first_bytes + 1
        for required in (limit, 3 * volume.first_bytes):
            try:
                answered = (await volume.expand(required, limit)).size_bytes
            except DriverError as error:
                if error.code not in _REFUSALS_OF_A_RANGE:
                    raise
                answered = 0
            else:
                if answered > limit or required > limit:
                    raise Failed(f"with a limit of {format_exact(limit)}: {_exchange(required, answered)}")
            if (listed := await volume.listed_bytes()) and listed > limit:
                raise Failed(f"with a limit of {format_exact(limit)}, the volume grew to {format_exact(listed)}")
        return "stayed within the limit, or refused"


async def rounding(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        wanted = 2 * volume.first_bytes + 1
        reply = await volume.expand(wanted)
        await _require_truthful(volume, wanted, reply.size_bytes)
        return _exchange(wanted, reply.size_bytes)


async def unknown_volume(subject: CheckedDriver) -> str:
    async with scratch_volume(subject) as volume:
        # A deleted volume's id is well formed for this driver, and cannot be anybody else's.
        await volume.delete()
        try:
            await (volume.expand_on_node if volume.info.node_only else volume.expand)(2 * volume.first_bytes)
        except DriverError as error:
            if error.code is not Code.NOT_FOUND:
                raise Failed(f"expected NotFound for a deleted volume: {error}") from error
            return "NotFound"
        raise Failed("expanding a deleted volume succeeded")


async def node_step_declared(subject: CheckedDriver) -> str:
    if subject.info.node_expands:
        return "the node has EXPAND_VOLUME"
    if not subject.serves_node:
        raise Skipped("this endpoint has no Node service")
    async with scratch_volume(subject) as volume:
        demanded = (await volume.expand(2 * volume.first_bytes)).node_step
        if not (demanded or subject.info.offline_only):
            await volume.mount()  # some drivers ask for the step only then
            demanded = (await volume.expand(3 * volume.first_bytes)).node_step
        if demanded:
            raise Failed("the controller answered node_expansion_required, but the node lacks EXPAND_VOLUME")
        return "no node step is asked for"
