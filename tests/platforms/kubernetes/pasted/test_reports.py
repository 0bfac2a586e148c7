"""Dumps and texts rebuilt from public reports. Their labels, in reports/index.json, are a model's."""

import json
import re
from pathlib import Path

import pytest

from volgrow.diagnosis.diagnose import diagnose
from volgrow.platforms.kubernetes.pasted.dump import read_dumps

REPORTS = Path(__file__).with_name("reports")
CASES = {case["case"]: case for case in json.loads((REPORTS / "index.json").read_text())}
FILES = sorted(path for path in REPORTS.iterdir() if path.stem in CASES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_real_failure_gets_its_cause_and_commands_without_placeholders(path):
    case, report = CASES[path.stem], diagnose(read_dumps([str(path)])[0])
    if not case["causes"]:
        assert report.cause is None and any(case["unseen"] in phrase for phrase in report.view.unseen)
        return
    assert report.cause in case["causes"] + (case.get("yaml_also", []) if path.suffix == ".yaml" else [])
    assert not re.search(r"\b(DRIVER|NODE|VOLUME|CLASS|NAME|SIZE|FILE)\b|\x00", report.findings[0].remedy)
