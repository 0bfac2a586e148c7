"""`explain -f`, in this process."""

from volgrow.cli.findings import print_explanation
from volgrow.operations.explain import explain_paste
from volgrow.operations.targets import parse_target
from volgrow.paste.intake import Paste


def reports(*files, target="pvc", source="text"):
    paste = Paste()
    for data in files:
        paste.add(data if isinstance(data, bytes) else data.encode(), source)
    return explain_paste(paste, parse_target(target))


def cause_of(text):
    return reports(text)[0].cause


def printed(report):
    lines = []
    print_explanation(report, lines.append)
    return lines[0]


def commands_of(finding):
    return [line.strip() for line in finding.remedy.splitlines() if line.startswith("  ")]
