"""The configurations that are explored. Each names the promises that cannot hold in it; all others must."""

from dataclasses import replace

from tests.model.promises import Promise
from tests.model.world import LARGEST_DISK, UNBOUNDED, Driver, Event, Scenario, World
from volgrow.core.expansion import Backing, Claim, ResizeState, Rules
from volgrow.platforms.host.reconciler import HOST_RULES

# These three have scenarios of their own: two multiply the states, and the third defeats a promise.
_SPECIAL = {Event.STALE_CACHE, Event.SECOND_LEADER, Event.REFUSES_AFTER_ACCEPTING}
_USUAL = frozenset(Event) - _SPECIAL - {Event.USER_WITHDRAWS}
_STALE = _USUAL | {Event.STALE_CACHE}
_TWO_LEADERS = _STALE | {Event.SECOND_LEADER}
_ON_HOST = _USUAL - {Event.WRITE_CONFLICT} | {Event.USER_WITHDRAWS}
_LATE_REFUSAL = frozenset({Event.REFUSES_AFTER_ACCEPTING})
_UNRECORDED_GROWTH = {Event.RESTART, Event.TIMES_OUT, Event.ANSWERS_SHORT}

_FORGETFUL = Driver.ONLY_IF_THE_CALL_GREW_THE_DISK
_NODE_ONLY = {"driver": Driver.NODE_ONLY, "rules": Rules(node_only=True)}
_FEASIBLE = (2, 3)  # without a state there is no record of a refusal, so an impossible size is retried for ever
_NO_RECOVERY = {"rules": Rules(recovery=False), "requests": _FEASIBLE}
_HOST_RULES = replace(HOST_RULES, node_can_expand=True)

_NO_QUOTA = frozenset({Promise.QUOTA})
_NO_FIXED_SIZE = frozenset({Promise.SIZE_STAYS_FIXED})
_FILESYSTEM_LEFT_SMALL = frozenset({Promise.NODE_STEP_REMEMBERED, Promise.RECORDS_ARE_TRUE, Promise.RIGHT_END})

_INHERITED = (
    # external-resizer asked for 2, and the driver rounded up.
    World(Claim(2, 2, 2), Backing(LARGEST_DISK, 1), disk=LARGEST_DISK, filesystem=LARGEST_DISK),
    # The kubelet of Kubernetes 1.31 finished without clearing the state.
    World(Claim(3, 2, 2, ResizeState.NODE_PENDING), Backing(2), disk=2, filesystem=2),
    # A resizer without recovery handed over a claim that has an allocated size from before.
    World(Claim(3, 2, 2, node_step_owed=True), Backing(3), disk=3, filesystem=2),
    # The claim was deleted and made again before its node step.
    World(Claim(2, 1), Backing(2, 1), disk=2),
)


def _host(name, events=_ON_HOST, rules=_HOST_RULES, max_events=5, **settings):
    return Scenario(name=f"host, {name}", on_host=True, events=events, rules=rules, max_events=max_events, **settings)


SCENARIOS = (
    Scenario(name="node step", events=_USUAL),
    Scenario(name="no node step", events=_USUAL, driver=Driver.NEVER),
    Scenario(name="node-only driver", events=_USUAL, **_NODE_ONLY),
    Scenario(name="no pre-resize note", events=_USUAL, rules=Rules(record_pre_resize=False), max_events=4),
    Scenario(name="claims that others left", events=_USUAL, starts=_INHERITED, max_events=3),
    Scenario(name="stale caches", events=_STALE, max_events=4, deep_max_events=6),
    Scenario(name="stale caches, node-only driver", events=_STALE, max_events=4, deep_max_events=7, **_NODE_ONLY),
    Scenario(
        name="two leaders",
        events=_TWO_LEADERS,
        max_events=3,
        deep_max_events=4,
        limits=_NO_QUOTA | _NO_FIXED_SIZE,
        # The late call can also reach the volume's record between the other leader's read and its write to the claim.
        deep_limits=frozenset({Promise.RECORDED_GROWTH_STAYS_CHARGED}),
    ),
    Scenario(name="two leaders, node-only driver", events=_TWO_LEADERS, max_events=3, deep_max_events=4, **_NODE_ONLY),
    Scenario(name="recovery off", events=_USUAL, limits=_NO_QUOTA | _NO_FIXED_SIZE, **_NO_RECOVERY),
    Scenario(
        name="API server without recovery",
        events=_USUAL,
        server_keeps_state=False,
        requests=_FEASIBLE,
        limits=_NO_FIXED_SIZE,
    ),
    Scenario(name="late refusals", events=_USUAL | _LATE_REFUSAL, max_events=4, limits=_NO_QUOTA),
    Scenario(name="forgetful driver", events=_USUAL, driver=_FORGETFUL, max_events=4, limits=_FILESYSTEM_LEFT_SMALL),
    Scenario(
        name="forgetful driver, growth recorded", events=_USUAL - _UNRECORDED_GROWTH, driver=_FORGETFUL, max_events=5
    ),
    Scenario(
        name="forgetful driver, growth recorded, recovery off",
        events=_USUAL - _UNRECORDED_GROWTH,
        driver=_FORGETFUL,
        limits=_NO_QUOTA | _NO_FIXED_SIZE,
        **_NO_RECOVERY,
    ),
    _host("node step"),
    _host("no node step", driver=Driver.NEVER, rules=replace(_HOST_RULES, node_can_expand=False)),
    _host("built-in driver", driver=Driver.ONLY_WHILE_MOUNTED),
    _host(
        "node-only driver", driver=Driver.NODE_ONLY, rules=replace(_HOST_RULES, node_only=True), max_events=UNBOUNDED
    ),
    _host("late refusals", _ON_HOST | _LATE_REFUSAL, limits=_NO_QUOTA),
    _host("forgetful driver", driver=_FORGETFUL, limits=_FILESYSTEM_LEFT_SMALL),
    _host("forgetful driver, no withdrawal", _ON_HOST - {Event.USER_WITHDRAWS}, driver=_FORGETFUL),
)
