"""One volume and everything around it, as a value. Sizes are small numbers, since only their order matters."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from tests.model.process import Point
from volgrow.core.expansion import Backing, Claim, ResizeState, Rules

UNBOUNDED = float("inf")
LARGEST_DISK = 4  # the driver rounds up to this, and always refuses more
INFEASIBLE_STATES = (ResizeState.CONTROLLER_INFEASIBLE, ResizeState.NODE_INFEASIBLE)

changed = cache(replace)


class Event(Enum):
    """What need never happen again. The volume must settle once these stop."""

    USER_ACTS = auto()
    USER_WITHDRAWS = auto()
    SLOW_RETRY = auto()
    ROUNDS_UP = auto()
    ANSWERS_ZERO = auto()
    ANSWERS_SHORT = auto()
    REFUSES = auto()
    REFUSES_AFTER_ACCEPTING = auto()
    TIMES_OUT = auto()
    CALL_UNSENT = auto()
    NODE_FAILS = auto()
    RESTART = auto()
    WRITE_REPLY_LOST = auto()
    WRITE_CONFLICT = auto()
    STALE_CACHE = auto()
    SECOND_LEADER = auto()


class Driver(Enum):
    """When the driver asks for a node step."""

    ALWAYS = auto()
    NEVER = auto()
    ONLY_IF_THE_CALL_GREW_THE_DISK = auto()
    ONLY_WHILE_MOUNTED = auto()  # otherwise it grows the filesystem itself
    NODE_ONLY = auto()


class Pass(NamedTuple):
    """A running `run_attempt`. A record is current while its resourceVersion is the one that the pass holds."""

    point: Point
    claim_is_current: bool = True
    backing_is_current: bool = True
    backing_read_again: Backing | None = None  # after a conflict, while the claim is still to be read


class NodeWork(NamedTuple):
    size: int
    succeeded: bool = False
    records_errors: bool = True
    claim_is_current: bool = True


class World(NamedTuple):
    claim: Claim = Claim(requested_bytes=1, capacity_bytes=1)
    backing: Backing = Backing(1)
    disk: int = 1
    filesystem: int = 1
    mounted: bool = True
    running_call: int = 0  # the size that the backend is still working on, though nobody waits for it
    leader: Pass | None = None
    rival: Pass | None = None
    node: NodeWork | None = None
    stale_claim: Claim | None = None
    stale_backing: Backing | None = None
    # What really happened, which the promises compare with the records. No party reads these.
    open_size: int = 0  # sent, and neither refused nor recorded as done
    granted_size: int = 0  # the largest that the backend has accepted
    refusal_recorded: bool = False
    open_node_size: int = 0  # as `open_size`, for the host's calls to a node-only driver


class Move(NamedTuple):
    label: str
    world: World
    events: tuple[Event, ...] = ()
    reached: Point | None = None


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    events: frozenset[Event]
    driver: Driver = Driver.ALWAYS
    rules: Rules = Rules()  # noqa: RUF009 (frozen)
    on_host: bool = False
    server_keeps_state: bool = True
    starts: tuple[World, ...] = (World(),)
    requests: tuple[int, ...] = (2, 3, LARGEST_DISK + 1)
    max_events: float = UNBOUNDED
    deep_max_events: float = UNBOUNDED
    limits: frozenset = frozenset()  # the promises that cannot be kept here
    deep_limits: frozenset = frozenset()  # and those that it takes the deeper bound to break

    @property
    def tracks_state(self):
        return self.rules.recovery and self.server_keeps_state

    @property
    def host_node_grows_disk(self):
        return self.on_host and self.driver is Driver.NODE_ONLY

    def controller_grows_filesystem(self, world):
        return self.driver is Driver.NEVER or (self.driver is Driver.ONLY_WHILE_MOUNTED and not world.mounted)


def with_new_claim_version(world):
    leader, rival, node = (holder and holder._replace(claim_is_current=False) for holder in _holders(world))
    return world._replace(leader=leader, rival=rival, node=node)


def _holders(world):
    return world.leader, world.rival, world.node


def with_new_backing_version(world):
    leader, rival = (holder and holder._replace(backing_is_current=False) for holder in (world.leader, world.rival))
    return world._replace(leader=leader, rival=rival)


def with_claim(world, claim):
    """As on an API server, a write that changes nothing leaves the version as it is."""
    return world if claim == world.claim else with_new_claim_version(world._replace(claim=claim))


def with_backing(world, backing):
    return world if backing == world.backing else with_new_backing_version(world._replace(backing=backing))


def is_refused_for_good(world):
    claim = world.claim
    return claim.state in INFEASIBLE_STATES and claim.allocated_bytes == claim.requested_bytes > LARGEST_DISK


def describe(world):
    claim = world.claim
    sizes = {
        "request": claim.requested_bytes,
        "allocated": claim.allocated_bytes,
        "volume": world.backing.size_bytes,
        "capacity": claim.capacity_bytes,
        "pre-resize": world.backing.pre_resize_bytes,
        "disk": world.disk,
        "filesystem": world.filesystem,
        "running": world.running_call,
    }
    marks = [claim.state, claim.node_step_owed and "owed", claim.error_is_final and "final"]
    return " ".join([*(f"{name}={size}" for name, size in sizes.items() if size), *filter(None, marks)])
