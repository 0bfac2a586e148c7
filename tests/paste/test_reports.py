"""Dumps and texts rebuilt from public reports. Their labels, in each index.json, are a model's."""

import json
import re
from pathlib import Path

import pytest

from tests.support.pasting import commands_of, reports

REPORTS = Path(__file__).with_name("reports")
CASES = {case["case"]: case for index in REPORTS.rglob("index.json") for case in json.loads(index.read_text())}
FILES = sorted(path for path in REPORTS.rglob("*.*") if path.stem in CASES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_real_failure_gets_its_cause_and_commands_without_placeholders(path):
    case, found = CASES[path.stem], reports(path.read_bytes())
    report = next((each for each in found if each.view.target == case["target"]), found[0])
    assert report.cause not in case["harmful"]
    if case.get("evidence") == "insufficient":  # the cause is not in the text
        assert report.state != "ready" and all(each.confidence == "likely" for each in report.findings)
    elif case.get("negative"):
        assert report.cause == "not-a-volume"
    elif not case["causes"]:
        assert report.cause is None and any(case["unseen"] in phrase for phrase in report.view.unseen)
    else:
        assert report.cause in case["causes"] + (case.get("yaml_also", []) if path.suffix == ".yaml" else [])
    for finding in report.findings:
        assert not re.search(r"\b(DRIVER|NODE|VOLUME|CLASS|NAME|SIZE|FILE)\b|\x00", finding.remedy)
        changes = [each for each in commands_of(finding) if re.match("volgrow (resize|migrate|rebind)", each)]
        assert finding.confidence == "certain" or all(re.search("--dry-run|--finish", each) for each in changes)
