"""Draw the state diagram and the table of sizes in docs/architecture.md from the real code.

python -m tests.model.manual
"""

import re
from dataclasses import replace
from pathlib import Path

from tests.model.scenarios import SCENARIOS
from tests.model.search import explore
from tests.model.world import Event
from volgrow.core.expansion import Backing, Claim, ResizeState, Rules, choose_target
from volgrow.platforms.host.reconciler import HOST_RULES

PAGE = Path(__file__).parents[2] / "docs/architecture.md"

_DRAWN = ("node step", "no node step", "host, node step", "host, node-only driver")
_EVENTS = frozenset({Event.USER_ACTS, Event.USER_WITHDRAWS, Event.REFUSES, Event.NODE_FAILS})
_IN_PROGRESS, _INFEASIBLE = ResizeState.CONTROLLER_IN_PROGRESS, ResizeState.CONTROLLER_INFEASIBLE
_PENDING, _NODE_INFEASIBLE = ResizeState.NODE_PENDING, ResizeState.NODE_INFEASIBLE
_COLUMNS = {
    "Kubernetes": Rules(),
    "Node-only driver": Rules(node_only=True),
    "Host": HOST_RULES,
    "Host, node-only driver": replace(HOST_RULES, node_only=True),
}
_SITUATIONS = (
    ("A new request", Claim(20, 10), 10),
    ("Lowered while the outcome is unknown", Claim(20, 10, 30, _IN_PROGRESS), 10),
    ("Raised while the outcome is unknown", Claim(40, 10, 30, _IN_PROGRESS), 10),
    ("Lowered after a final error", Claim(20, 10, 30, _IN_PROGRESS, error_is_final=True), 10),
    ("Lowered after an infeasible size", Claim(20, 10, 30, _INFEASIBLE), 10),
    ("The same, but the disk had grown in part", Claim(20, 10, 90, _INFEASIBLE), 30),
    ("Waiting for the node", Claim(20, 10, 20, _PENDING, node_step_owed=True), 20),
    ("Raised while waiting for the node", Claim(30, 10, 20, _PENDING, node_step_owed=True), 20),
    ("Lowered while waiting for the node", Claim(20, 10, 30, _PENDING, node_step_owed=True), 30),
    ("Raised after the node timed out", Claim(30, 10, 20, _PENDING, node_step_owed=True, node_error="timeout"), 20),
    ("Lowered after the node refused", Claim(20, 10, 30, _NODE_INFEASIBLE, node_step_owed=True), 30),
    ("Raised after the node refused", Claim(40, 10, 30, _NODE_INFEASIBLE, node_step_owed=True), 30),
    ("Within what a driver once rounded up", Claim(20, 10, 10), 30),
    ("A state that an old kubelet left behind", Claim(20, 10, 10, _PENDING), 10),
)


def state_diagram():
    changes = {False: set(), True: set()}
    for scenario in SCENARIOS:
        if scenario.name in _DRAWN:
            changes[scenario.on_host] |= explore(replace(scenario, events=_EVENTS, max_events=3)).state_changes
    lines = []
    for change in changes[False] | changes[True]:
        before, after, who = change
        label = ("node" if who == "node" else "controller") + ("" if change in changes[False] else ", on the host")
        lines.append(f"    {before or 'Settled'} --> {after or 'Settled'}: {label}")
    return "\n".join(["```mermaid", "stateDiagram-v2", "    [*] --> Settled", *sorted(lines), "```"])


def size_table():
    rows = [["Situation", "State", "Request", "Allocated", "Volume", *_COLUMNS], ["---"] * (5 + len(_COLUMNS))]
    for situation, claim, volume in _SITUATIONS:
        sent = [f"**{choose_target(claim, Backing(volume), rules) or 'nothing'}**" for rules in _COLUMNS.values()]
        state = f"`{claim.state}`" if claim.state else "none"
        rows.append([situation, state, claim.requested_bytes, claim.allocated_bytes or "none", volume, *sent])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def brought_up_to_date(page):
    for name, text in {"diagram": state_diagram(), "table": size_table()}.items():
        page, count = re.subn(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{text}\n\2", page)
        assert count == 1, f"{PAGE} has no place for the {name}"
    return page


if __name__ == "__main__":
    PAGE.write_text(brought_up_to_date(PAGE.read_text()))
