"""Writes docs/causes.md from the table of causes: python -m tests.diagnosis.causes_page"""

import textwrap
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tests.diagnosis import examples
from tests.diagnosis.examples import on_host, on_nomad
from volgrow.diagnosis import causes as shared
from volgrow.diagnosis.drivers import DriverFacts, all_drivers
from volgrow.diagnosis.families import FAMILIES
from volgrow.diagnosis.rulebook import wording_of
from volgrow.diagnosis.speaker_facts import all_speakers
from volgrow.platforms.disks import causes as disks
from volgrow.platforms.host import causes as host
from volgrow.platforms.kubernetes.causes.rulebook import RULEBOOK
from volgrow.platforms.nomad import causes as nomad

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "causes.md"
_EXAMPLES = [examples] + [
    import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    for path in sorted(ROOT.glob("tests/**/cause_examples.py"))
]
DIAGNOSED = {cause: view for module in _EXAMPLES for cause, view in getattr(module, "DIAGNOSED", {}).items()}
REFUSED = {cause: view for module in _EXAMPLES for cause, view in getattr(module, "REFUSED", {}).items()}
SECTIONS = {
    **{title: [RULEBOOK.by_id[cause.id] for cause in causes] for title, causes in shared.SECTIONS.items()},
    "Only on Kubernetes": RULEBOOK.own_causes,
    "Only on Nomad": nomad.RULEBOOK.own_causes,
    "Only on a host": host.RULEBOOK.own_causes,
    "Only on a plain disk": disks.RULEBOOK.own_causes,
}
BY_ID = {cause.id: cause for causes in SECTIONS.values() for cause in causes}
_VARIANTS = {
    "class-missing": {"With no class": examples.with_facts(DIAGNOSED["class-missing"], class_name=None)},
    "size-over-limit": {"Before Kubernetes 1.32": replace(DIAGNOSED["size-over-limit"], allocated_bytes=None)},
}
_GROWS = {"online": "in use", "offline": "only detached", "never": "never", "unenforced": "size is a label", None: None}
_CLEARS = {True: "yes", False: "no", None: "perhaps"}
_OPENING = """\
# Causes

```sh
volgrow explain pvc/data -n shop
```

That names one of these causes, with your own names and sizes in the commands. The ids are stable. The examples are
for a 10GiB volume. See [stuck resizes](stuck-resizes.md) for how to read the output.

To look up an error, search this page for a few of its words, or give it whole to `volgrow explain -f -`. In the words
listed under each cause, `...` stands for any text.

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
    if any(family.cause == cause.id for family in FAMILIES):
        facts += " Other wordings are recognised by their meaning."
    blocks = [f"### {cause.id}", _paragraph(f"{cause.summary} {facts}"), *_remedy("", cause.remedy, view)]
    for label, other in _VARIANTS.get(cause.id, {}).items():
        blocks += _remedy(f"**{label}.** ", cause.remedy, other)
    elsewhere = {"On a host": on_host(view), "On Nomad": on_nomad(view, allocated_bytes=view.allocated_bytes)}
    for label, there in elsewhere.items() if cause.id in shared.BY_ID else ():
        if (remedy := there.rulebook.by_id[cause.id].remedy) != cause.remedy:
            blocks += _remedy(f"**{label}.** ", remedy, there)
    return [*blocks, *filter(None, ["\n".join(_by_driver(cause))])]


def _by_driver(cause):
    """Never wrapped, so that a search finds the words."""
    for facts in (*all_drivers(), *all_speakers()):
        signatures = [each for each in facts.signatures if each.cause == cause.id]
        words = [f"`{words}`" for each in signatures for words in each.folders or (each.words, *each.also)]
        way_out = facts.ways_out.get(cause.id) if isinstance(facts, DriverFacts) else None
        if parts := list(filter(None, ["; ".join(words), way_out])):
            yield f"- {facts.title}: {'. '.join(parts)}"


def _drivers():
    rows = ["| Driver | Names | Grows | Largest disk | Changes allowed |", "|---|---|---|---|---|"]
    for facts in (each for each in all_drivers() if each.names):
        budget = facts.budget and f"{facts.budget.changes} in {facts.budget.hours} hours"
        names = ", ".join(f"`{name}`" for name in facts.names)
        cells = (facts.title, names, _GROWS[facts.expansion], facts.max_size, budget)
        rows.append(f"| {' | '.join(cell or '-' for cell in cells)} |")
    note = "A dash means not known, or that it depends on the version. A type of disk may have a lower limit."
    return ["## Drivers", note, "\n".join(rows)]


def render():
    blocks = [_OPENING]
    for title, causes in SECTIONS.items():
        blocks += [f"## {title}", *(block for cause in causes for block in _entry(cause))]
    return "\n\n".join([*blocks, *_drivers()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
