"""Each part of the interface, as data. The same function records a release and looks at today's code."""

import json
import re
import tomllib

import yaml

from tests.release.build import HERE
from tests.support.host import write_volume_file
from tests.support.scripted_driver import EXPAND, Code, ScriptedDriver, failing

_PROSE = {"summary", "evidence", "remedy", "endpoint"}


def commands(build, *words):
    text = build(*words, "--help").stdout
    heads = re.findall(r"(?m)^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)", text)
    found = {flag: None for head in heads for flag in re.findall(r"-[\w-]+", head)}
    names = re.findall(r"(?m)^  (\w[\w-]*)", re.split(r"\nOptions:\n.*?(?:\n\n|$)", text, flags=re.DOTALL)[-1])
    return found | {name: commands(build, *words, name) for name in names}


def programs(build):
    return dict.fromkeys(tomllib.loads((build.checkout / "pyproject.toml").read_text())["project"]["scripts"])


def library(build):
    return json.loads(build.python("-P", HERE / "library_names.py").stdout)


def _manual(build):
    return "\n".join(page.read_text() for page in sorted(build.checkout.glob("docs/**/*.md")))


def causes(build):
    """From the page of causes, which is generated from the code."""
    return dict.fromkeys(sorted(re.findall(r"(?m)^#+ ([a-z]+(?:-[a-z]+)*)$", _manual(build))))


def documented_events(build):
    return dict.fromkeys(sorted(re.findall(r"`((?:Autoscale|VolumeModify|VolumeResize)[A-Za-z]*)`", _manual(build))))


def chart_values(build):
    charts = build.checkout.glob("deploy/helm/*/values.yaml")
    return {values.parent.name: yaml.safe_load(values.read_text()) for values in charts}


def alerts(build):
    rules = yaml.safe_load((build.checkout / "deploy/prometheus/alerts.yaml").read_text())
    return {rule["alert"]: rule["labels"] for group in rules["groups"] for rule in group["rules"] if "alert" in rule}


NAMES = (commands, programs, library, causes, documented_events, chart_values, alerts)


def without_prose(value):
    """JSON output with only what a program may rely on: wording is free to change."""
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    if isinstance(value, dict):
        return {key: type(item).__name__ if key in _PROSE else without_prose(item) for key, item in value.items()}
    return value


def answers(build, folder):
    """The exit status and JSON of each step of a session on one host."""
    found, state = {}, {"VOLGROW_STATE_DIR": folder / "state"}

    def step(name, *arguments):
        ran = build(*arguments, env=state, expect=None)
        found[name] = {"exit": ran.returncode}
        if "json" in arguments:
            found[name]["json"] = without_prose(json.loads(ran.stdout))

    as_json = ("-o", "json")
    more = 'secrets { key = "hidden" }\nmount_options { mount_flags = ["noatime"] }'
    file = write_volume_file(folder, capacity_max="8GiB", more=more)
    with ScriptedDriver() as driver:
        step("add a plugin", "plugin", "add", "scripted", driver.endpoint)
        step("list plugins", "plugin", "list", *as_json)
        step("validate", "validate", file, *as_json)
        step("plan a creation", "apply", file, "--dry-run", *as_json)
        step("create", "apply", file, *as_json)
        step("plan growth", "resize", "data", "+100%", "--dry-run", *as_json)
        step("grow", "resize", "host/data", "2Gi", *as_json)
        step("status when ready", "status", *as_json)
        step("shrink", "resize", "data", "1GiB")
        step("size without a unit", "resize", "data", "3")
        driver.scripts[EXPAND] = failing(Code.OUT_OF_RANGE, "exceeds maximum allowed", times=1)
        step("a size that the driver refuses", "resize", "data", "7GiB", *as_json)
        step("explain the failure", "explain", "data", *as_json)
        driver.node_step = True
        step("growth that waits for a mount", "resize", "data", "3GiB", *as_json)
        step("delete unasked", "delete", "data")
        step("delete", "delete", "data", "--yes")
    step("no such volume", "status", "data")
    (folder / "state/volgrow.db").write_text("not a database" * 20)
    step("cannot look", "status")
    return found
