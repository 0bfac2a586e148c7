"""Writes docs/causes.md from the table of causes: python -m tests.diagnosis.causes_page"""

import textwrap
from pathlib import Path

from tests.diagnosis.examples import DIAGNOSED, REFUSED, on_host, on_nomad
from volgrow.diagnosis.cause import Says
from volgrow.diagnosis.causes import SECTIONS
from volgrow.diagnosis.situation import situation_of
from volgrow.diagnosis.wording import Wording

PAGE = Path(__file__).parents[2] / "docs" / "causes.md"
_CLEARS = {True: "yes", False: "no", None: "perhaps"}
_OPENING = """\
# Causes

```sh
volgrow explain pvc/data -n shop
```

That names one of these causes, with your own names and sizes in the commands. The ids are stable. The examples are
for a 10GiB volume. See [stuck resizes](stuck-resizes.md) for how to read the output.

<!-- Generated from src/volgrow/core/diagnosis/causes by `python -m tests.diagnosis.causes_page`. -->"""


def _paragraph(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def _remedy(label, template, view):
    blocks = []
    for line in f"{label}{Wording(situation_of(view)).fill(template)}".splitlines():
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
    if cause.on_host:
        blocks += _remedy("**On a host.** ", cause.on_host, on_host(view))
    if cause.on_nomad:
        blocks += _remedy("**On Nomad.** ", cause.on_nomad, on_nomad(view, allocated_bytes=view.allocated_bytes))
    return blocks


def render():
    blocks = [_OPENING]
    for title, causes in SECTIONS.items():
        blocks += [f"## {title}", *(block for cause in causes for block in _entry(cause))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
