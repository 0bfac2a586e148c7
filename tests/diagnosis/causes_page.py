"""Writes docs/causes.md from the table of causes: python -m tests.diagnosis.causes_page"""

import textwrap
from pathlib import Path

from tests.diagnosis.examples import DIAGNOSED, REFUSED, on_host, on_nomad
from volgrow.diagnosis import causes as shared
from volgrow.diagnosis.cause import Says
from volgrow.diagnosis.rulebook import wording_of
from volgrow.platforms.host import causes as host
from volgrow.platforms.kubernetes import rulebook as kubernetes
from volgrow.platforms.nomad import causes as nomad

PAGE = Path(__file__).parents[2] / "docs" / "causes.md"
SECTIONS = {
    **{title: [kubernetes.RULEBOOK.by_id[cause.id] for cause in causes] for title, causes in shared.SECTIONS.items()},
    "Only on Kubernetes": kubernetes.RULEBOOK.own_causes,
    "Only on Nomad": nomad.RULEBOOK.own_causes,
    "Only on a host": host.RULEBOOK.own_causes,
}
BY_ID = {cause.id: cause for causes in SECTIONS.values() for cause in causes}
_CLEARS = {True: "yes", False: "no", None: "perhaps"}
_OPENING = """\
# Causes

```sh
volgrow explain pvc/data -n shop
```

That names one of these causes, with your own names and sizes in the commands. The ids are stable. The examples are
for a 10GiB volume. See [stuck resizes](stuck-resizes.md) for how to read the output.

<!-- Generated from the tables of causes by `python -m tests.diagnosis.causes_page`. -->"""


def _paragraph(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def _remedy(label, template, view):
    blocks = []
    for line in f"{label}{wording_of(view).fill(template)}".splitlines():
        if not line.startswith("  "):
            blocks.append(_paragraph(line))
        elif blocks[-1].startswith("    "):
            blocks[-1] += f"\n  {line}"
        else:
            blocks.append(f"  {line}")
    return blocks


def _entry(cause):
    view = (DIAGNOSED | REFUSED)[cause.id]
    facts = f"State: `{cause.state}`. " if cause.rule else ""
    facts += f"Clears itself: {_CLEARS[cause.clears_itself]}."
    if isinstance(cause.rule, Says):
        signs = [
            *(f"`{phrase}`" for phrase in cause.rule.phrases),
            *(f"code {code.label}" for code in cause.rule.codes),
        ]
        facts += f" Recognised by: {', '.join(signs)}."
    blocks = [f"### {cause.id}", _paragraph(f"{cause.summary} {facts}"), *_remedy("", cause.remedy, view)]
    elsewhere = {"On a host": on_host(view), "On Nomad": on_nomad(view, allocated_bytes=view.allocated_bytes)}
    for label, there in elsewhere.items() if cause.id in shared.BY_ID else ():
        if (remedy := there.rulebook.by_id[cause.id].remedy) != cause.remedy:
            blocks += _remedy(f"**{label}.** ", remedy, there)
    return blocks


def render():
    blocks = [_OPENING]
    for title, causes in SECTIONS.items():
        blocks += [f"## {title}", *(block for cause in causes for block in _entry(cause))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
