"""Each row of the table of causes, and the advice that it gives."""

import re
import shlex
from dataclasses import replace

import pytest
import typer

from tests.diagnosis import causes_page
from tests.diagnosis.causes_page import BY_ID, DIAGNOSED, REFUSED, SECTIONS
from tests.diagnosis.examples import (
    AT_NODE,
    IN_USE,
    READY,
    TOO_LARGE,
    ago,
    controller_says,
    node_says,
    on_host,
    on_nomad,
    with_facts,
)
from volgrow.cli.app import app
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB, MIB
from volgrow.core.view import User
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.drivers import all_drivers
from volgrow.diagnosis.refusals import refusal
from volgrow.platforms.kubernetes.causes.facts import PvcView


def remedy(view):
    return diagnose(view).findings[0].remedy


def commands(view):
    return [line.strip() for line in remedy(view).splitlines() if line.startswith("  ")]


def test_every_cause_has_one_row_and_an_example():
    assert sum(map(len, SECTIONS.values())) == len(BY_ID)
    assert {cause.id for cause in BY_ID.values() if cause.rule} == set(DIAGNOSED)
    assert {cause.id for cause in BY_ID.values() if not cause.rule} == set(REFUSED)


def test_the_page_of_causes_is_current():
    assert causes_page.PAGE.read_text() == causes_page.render(), "run python -m tests.diagnosis.causes_page"


@pytest.mark.parametrize("cause", DIAGNOSED)
def test_each_rule_recognises_its_cause_and_no_other(cause):
    report = diagnose(DIAGNOSED[cause])
    assert [finding.cause for finding in report.findings] == [cause]
    assert report.cause == (cause if BY_ID[cause].is_fault else None)
    assert report.state in (BY_ID[cause].state, BY_ID[cause].as_remark)
    assert all(fault.message in "".join(report.findings[0].evidence) for fault in report.view.faults)


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_volume_the_cause_and_the_way_out(cause):
    error = refusal(cause, REFUSED[cause], "it will not do")
    headline, way_out = str(error).split("\n", 1)
    assert (headline, error.cause) == (f"{REFUSED[cause].target}: it will not do ({cause})", cause)
    assert way_out.startswith(BY_ID[cause].remedy.split("{")[0])


@pytest.mark.parametrize("platform", [on_host, on_nomad])
@pytest.mark.parametrize("cause", [cause for cause, view in DIAGNOSED.items() if isinstance(view, PvcView)])
def test_advice_off_kubernetes_never_speaks_of_it(cause, platform):
    for finding in diagnose(platform(DIAGNOSED[cause])).findings:
        assert not re.search(r"kubectl|kubelet|\bpods?\b|resizer|--fix", finding.remedy + finding.summary), finding


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (controller_says(Code.INTERNAL, "Invalid size. Must be less than or equal to 16384"), "size-over-limit"),
        (controller_says(Code.OUT_OF_RANGE, "not enough space in the pool"), "backend-full"),
        (controller_says(Code.RESOURCE_EXHAUSTED, "NOT ENOUGH SPACE"), "backend-full"),
        (controller_says(Code.INTERNAL, "rpc error: code = NotFound desc = inner"), "volume-not-found"),
        (controller_says(Code.INTERNAL, "only supported on Unattached disk"), "offline-only"),
        (controller_says(Code.INTERNAL, "it has errors. Please run 'e2fsck -f /x'"), "filesystem-errors"),
        (controller_says(None, "the driver answered OK with 5 bytes, less than the 9"), "bad-capacity-reply"),
        (node_says(Code.FAILED_PRECONDITION, "Please run 'e2fsck -f /dev/x' first"), "filesystem-errors"),
        (
            node_says(
                Code.FAILED_PRECONDITION,
                "Permission denied to resize filesystem: the kernel refuses to grow a mounted ext4 without "
                "CAP_SYS_RESOURCE",
            ),
            "node-offline-only",
        ),
        (node_says(Code.UNAVAILABLE, "connection refused"), "backend-timeout"),
    ],
)
def test_a_drivers_words_outrank_its_code(view, cause):
    assert diagnose(view).cause == cause


@pytest.mark.parametrize(
    "cause",
    ["node-expansion-running", "node-expansion-unsupported", "node-driver-error", "filesystem-errors"],
)
def test_a_pod_is_to_be_kept_when_growth_is_online_or_the_next_mount_would_fail(cause):
    advice = remedy(DIAGNOSED[cause])
    assert "the pod running" in advice
    assert not re.search("restart|delete|scale down|stop ", advice, re.IGNORECASE)


@pytest.mark.parametrize(
    ("view", "size_range", "size"),
    [
        (TOO_LARGE, "above 10GiB and at most 64GiB", "20GiB"),
        (controller_says(Code.OUT_OF_RANGE, "no"), "above 10GiB and below 100GiB", "20GiB"),
        (controller_says(Code.OUT_OF_RANGE, "exceeds maximum allowed 16384"), "and below 100GiB", "20GiB"),
        (controller_says(Code.OUT_OF_RANGE, "exceeds maximum allowed volume size 12GiB"), "at most 12GiB", "12GiB"),
        (
            controller_says(Code.OUT_OF_RANGE, "not enough space: the largest size that fits is 11000MiB"),
            "at most 11000MiB",
            "11000MiB",
        ),
        (
            controller_says(Code.OUT_OF_RANGE, "no", requested_bytes=12 * GIB, allocated_bytes=12 * GIB),
            "below 12GiB",
            "11GiB",
        ),
    ],
)
def test_the_suggested_size_is_legal_and_modest(view, size_range, size):
    assert size_range in remedy(view)
    assert commands(view)[0] == f"volgrow resize pvc/data {size} -n shop"


def test_no_size_is_suggested_when_the_volume_is_at_the_maximum():
    view = controller_says(Code.OUT_OF_RANGE, f"exceeds maximum allowed {10 * GIB}")
    assert remedy(view).startswith("No larger size is possible within that limit.")
    assert commands(view) == ["volgrow rebind pvc/data -n shop"]


def test_a_limit_in_the_volumes_file_bounds_the_suggestion():
    error = refusal("size-over-limit", on_host(READY, limit_bytes=15 * GIB), "too much")
    assert "at most 15GiB" in str(error) and "volgrow resize data 15GiB" in str(error)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (TOO_LARGE, ["volgrow resize data 20GiB", "volgrow resize data 10GiB"]),
        (IN_USE, ["volgrow unmount data"]),
        (DIAGNOSED["node-offline-only"], ["volgrow unmount data"]),
        (DIAGNOSED["waiting-for-pod"], ["volgrow mount data PATH"]),
        (replace(DIAGNOSED["node-offline-only"], users=()), ["volgrow mount data PATH"]),
        (AT_NODE, ["volgrow resize data 100GiB"]),
        (DIAGNOSED["backend-timeout"], ["volgrow plugin list", "volgrow resize data 100GiB"]),
        (replace(TOO_LARGE, state=None, capacity_bytes=None, volume_bytes=None), ["volgrow apply FILE"]),
    ],
)
def test_the_host_gets_its_own_commands(view, expected):
    assert commands(on_host(view)) == expected


def test_commands_carry_the_flags_that_reach_the_volume_and_survive_a_shell():
    name, flags = "db[0] $(reboot) 'x'", ("--state-dir", "/my state")
    view = on_host(DIAGNOSED["waiting-for-pod"], name=name, command_flags=flags)
    assert shlex.split(commands(view)[0]) == ["volgrow", "mount", name, "PATH", *flags]
    assert commands(on_host(IN_USE, name="pvc")) == ["volgrow unmount host/pvc"]
    assert commands(on_host(IN_USE, name="pvc/x")) == ["volgrow unmount host/pvc/x"]


def test_a_missing_secret_reference_is_filled_in_from_the_class():
    view = with_facts(DIAGNOSED["expand-secret-missing"], class_expand_secret=("${pvc.namespace}", "key"))
    patch = '{"spec":{"csi":{"controllerExpandSecretRef":{"namespace":"shop","name":"key"}}}}'
    assert shlex.split(commands(view)[0]) == ["kubectl", "patch", "pv", "pv-data", "-p", patch]


def test_a_small_volume_is_asked_to_grow_by_little():
    view = DIAGNOSED["filesystem-not-grown"]
    sizes = dict.fromkeys(("requested_bytes", "volume_bytes", "capacity_bytes"), 512 * MIB)
    small = replace(view, usage=replace(view.usage, filesystem_bytes=100 * MIB), **sizes)
    assert commands(view) == ["volgrow resize pvc/data 11GiB -n shop"]
    assert commands(small) == ["volgrow resize pvc/data 576MiB -n shop"]
    assert commands(replace(small, limit_bytes=520 * MIB)) == ["volgrow resize pvc/data 520MiB -n shop"]


def test_drift_is_cured_at_the_largest_size_and_rounding_is_no_drift():
    whole_set = with_facts(DIAGNOSED["template-drift"], template_name="logs", member_requests=(5 * GIB, 30 * GIB))
    assert commands(whole_set) == ["volgrow resize sts/db 30GiB --template logs -n shop"]
    assert diagnose(with_facts(DIAGNOSED["size-rounded"], template_bytes=16 * GIB)).cause is None


def test_one_writable_mount_on_a_working_node_is_enough():
    users = (User("a", "down"), User("b", "up", read_only=True), User("c", "up"))
    view = with_facts(replace(AT_NODE, users=users), unavailable_nodes=(("down", "is not Ready"),))
    assert diagnose(view).cause == "node-expansion-running"


def test_the_size_for_a_manifest_is_spelt_as_it_was_asked():
    assert " to 200G in the manifest" in remedy(
        replace(DIAGNOSED["manifest-conflict"], requested_bytes=200 * 10**9, capacity_bytes=200 * 10**9)
    )


def test_a_claim_that_has_lost_its_volume_is_not_to_be_waited_for():
    assert remedy(with_facts(READY, phase="Lost")).startswith("Waiting does not help: the PersistentVolume pv-data")


def test_a_size_that_the_driver_refuses_is_not_recommended_for_a_template_or_a_manifest():
    view = with_facts(TOO_LARGE, statefulset="db", template_bytes=10 * GIB, manifest_bytes=10 * GIB)
    assert [finding.cause for finding in diagnose(view).findings] == ["size-over-limit"]


def test_a_workload_that_is_already_stopped_is_not_to_be_stopped_again():
    old_error = replace(IN_USE.faults[0], at=ago(hours=1))
    advice = remedy(replace(IN_USE, faults=(old_error,), users=()))
    assert "No pod uses it now" in advice and "--offline" not in advice
    assert commands(IN_USE) == ["volgrow resize pvc/data 100GiB --offline -n shop"]


@pytest.mark.parametrize(
    ("asked", "meant"), [(320 * 1024 * GIB, "320GiB"), (50 * 1024**5, "50TiB"), (200 * 10**12, "200GB")]
)
def test_a_size_in_the_wrong_unit_is_answered_with_the_size_that_was_meant(asked, meant):
    view = controller_says(Code.INTERNAL, "the size is too large", requested_bytes=asked, allocated_bytes=asked)
    assert commands(view)[0] == f"volgrow resize pvc/data {meant} -n shop"


def test_where_a_request_cannot_be_lowered_it_is_withdrawn_first():
    assert commands(replace(TOO_LARGE, allocated_bytes=None)) == [
        "volgrow rebind pvc/data -n shop",
        "volgrow resize pvc/data 20GiB -n shop",
    ]


@pytest.mark.parametrize("says", [controller_says, node_says])
@pytest.mark.parametrize("code", [code for code in Code if code is not Code.OK])
def test_a_code_alone_never_leads_to_a_command_that_stops_a_pod(says, code):
    for view in (says(code, "oops"), replace(says(code, "oops"), allocated_bytes=None)):
        assert not re.search("--offline|rebind|migrate", " ".join(commands(view)))


def test_no_remedy_scales_a_workload_or_deletes_what_holds_data():
    for view in DIAGNOSED.values():
        assert not re.search(r" scale |delete (pvc|pv|sts|statefulset|persistent)", " ".join(commands(view)))


@pytest.mark.parametrize("users", [(), AT_NODE.users])
def test_a_request_that_was_raised_during_the_node_step_needs_another_controller_step(users):
    (finding,) = diagnose(replace(AT_NODE, requested_bytes=200 * GIB, users=users)).findings
    assert finding.evidence[-1] == "this node step gives 100GiB; another controller step must follow for 200GiB"


def test_a_known_drivers_log_is_that_of_its_own_container():
    assert commands(replace(DIAGNOSED["controller-error"], driver="ebs.csi.aws.com")) == [
        "kubectl logs -n kube-system -l app=ebs-csi-controller -c ebs-plugin --tail 100"
    ]
    (on_the_node,) = commands(replace(DIAGNOSED["node-driver-error"], driver="ebs.csi.aws.com"))
    assert "-l app=ebs-csi-node --field-selector spec.nodeName=node1" in on_the_node and "-c ebs-plugin" in on_the_node


def test_every_signature_and_way_out_names_a_cause():
    for facts in all_drivers():
        named = {*(each.cause for each in facts.signatures), *facts.ways_out, *facts.suspects.values()}
        assert named <= set(BY_ID), facts.title


@pytest.mark.parametrize("cause", DIAGNOSED)
def test_each_volgrow_command_of_a_remedy_is_one_that_the_command_line_takes(cause):
    root = typer.main.get_command(app)
    for words in map(shlex.split, commands(DIAGNOSED[cause])):
        if words[0] == "volgrow":
            root.commands[words[1]].make_context(words[1], words[2:])


@pytest.mark.parametrize(("tebibytes", "cause"), [(64, "controller-error"), (65, "size-over-limit")])
def test_an_unknown_error_about_more_than_the_drivers_largest_disk_is_likely_about_the_size(tebibytes, cause):
    size = tebibytes * 1024 * GIB
    view = controller_says(Code.INTERNAL, "oops", driver="ebs.csi.aws.com", requested_bytes=size, allocated_bytes=size)
    assert diagnose(view).cause == cause
    assert "rebind" not in " ".join(commands(view))
