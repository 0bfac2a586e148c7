"""What is checked before anything changes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from volgrow.core.errors import VolgrowError
from volgrow.core.sizes import format_size
from volgrow.workflow.changes import Action, Plan
from volgrow.workflow.platform import Dialogue

Item = TypeVar("Item")

VOLUMES_AT_ONCE = 16
_PROBABLE_TYPO_FACTOR = 10


async def plan_all(items: Sequence[Item], plan: Callable[[Item], Awaitable[Plan]]) -> list[Plan]:
    """Every item's plan, or one error that lists every refusal."""
    room = asyncio.Semaphore(VOLUMES_AT_ONCE)

    async def one(item: Item) -> Plan | VolgrowError:
        async with room:
            try:
                return await plan(item)
            except VolgrowError as error:
                return error

    results = await asyncio.gather(*map(one, items))
    errors = [result for result in results if isinstance(result, VolgrowError)]
    if errors and len(items) > 1:
        messages = dict.fromkeys(str(error) for error in errors)
        errors[0].args = ("\n".join([*messages, "Nothing was changed."]),)
    if errors:
        raise errors[0]
    return [result for result in results if isinstance(result, Plan)]


def confirm_large(plans: Sequence[Plan], dialogue: Dialogue) -> None:
    for plan in plans:
        view, size = plan.view, plan.size_bytes or 0
        present = view.capacity_bytes
        if present and size > present * _PROBABLE_TYPO_FACTOR and size != view.requested_bytes:
            dialogue.confirm(
                f"{view.target} would grow from {format_size(present)} to {format_size(size)}, "
                f"{size / present:,.0f} times its size, and growth cannot be undone.",
                "--allow-large",
            )
        elif not present and plan.action is Action.GROWN and size != view.requested_bytes:
            dialogue.confirm(
                f"{view.target} would grow to {format_size(size)} from a size that is not known, "
                "and growth cannot be undone.",
                "--allow-large",
            )
