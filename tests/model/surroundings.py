"""The user, other writers, and the watch caches."""

from tests.model.world import (
    Driver,
    Event,
    Move,
    changed,
    with_claim,
    with_new_backing_version,
    with_new_claim_version,
)


def user_moves(scenario, world):
    claim = world.claim
    if scenario.on_host and (world.leader or world.node):
        return  # another command waits for the lock
    floor = claim.capacity_bytes if scenario.server_keeps_state else max(claim.capacity_bytes, claim.requested_bytes)
    for size in scenario.requests:
        if floor < size != claim.requested_bytes:
            after = with_claim(world, changed(claim, requested_bytes=size))
            yield Move(f"user asks for {size}", after, (Event.USER_ACTS,))
    if claim.requested_bytes > claim.capacity_bytes:
        after = with_claim(world, changed(claim, requested_bytes=claim.capacity_bytes))
        yield Move("user withdraws the request", after, (Event.USER_WITHDRAWS,))
    if scenario.on_host:
        # Only where the controller can grow the filesystem must a volume settle without ever being mounted.
        needed = not world.mounted and scenario.driver not in (Driver.ONLY_WHILE_MOUNTED, Driver.NEVER)
        label = "user unmounts" if world.mounted else "user mounts"
        yield Move(label, world._replace(mounted=not world.mounted), () if needed else (Event.USER_ACTS,))


def other_writers_moves(world):
    if world.leader or world.rival or world.node:
        yield Move("someone labels the claim", with_new_claim_version(world), (Event.WRITE_CONFLICT,))
    if world.leader or world.rival:
        yield Move("someone labels the volume", with_new_backing_version(world), (Event.WRITE_CONFLICT,))


def cache_moves(world):
    if world.stale_claim:
        yield Move("claim cache catches up", world._replace(stale_claim=None))
    if world.stale_backing:
        yield Move("volume cache catches up", world._replace(stale_backing=None))


def unseen_by_cache(world, move):
    """The same move, with the cache of the record that it changed left at the version before."""
    after = move.world
    if move.reached and move.label.startswith("leader"):
        return  # the leader has the reply to its own write
    if after.claim is not world.claim:
        after = after._replace(stale_claim=world.claim)
    elif after.backing is not world.backing:
        after = after._replace(stale_backing=world.backing)
    else:
        return
    yield Move(f"{move.label}, unseen by the cache", after, (*move.events, Event.STALE_CACHE), move.reached)
