"""Reading what people paste into bug reports."""

import contextlib
import copy
import json
import tracemalloc

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.isolation import CHECKOUT
from tests.support.manifests import merged
from tests.support.pasting import reports
from volgrow.cli.findings import print_explanation
from volgrow.core.errors import BadInput
from volgrow.core.sizes import GIB
from volgrow.core.targets import Target
from volgrow.core.text import one_line
from volgrow.diagnosis.diagnose import diagnose
from volgrow.operations.explain import explain_paste
from volgrow.paste.intake import MAX_INPUT_BYTES, read_paste

DUMPS = CHECKOUT / "examples/dumps"
TEXTS = {path.stem: path.read_text() for path in sorted(DUMPS.glob("*.yaml"))}
ITEMS = {name: yaml.load(text, yaml.CSafeLoader)["items"] for name, text in TEXTS.items()}
SAMPLE = "node-expansion-unsupported"
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def views(*files):
    return [report.view for report in reports(*files, source="dump")]


def read_dumps(paths):
    return [report.view for report in explain_paste(read_paste(paths), Target("pvc"))]


def report_of(items):
    (view,) = views(json.dumps(items))
    return diagnose(view)


def edited(name, *extra, without=(), **changes_by_kind):
    items = [merged(item, changes_by_kind.get(item["kind"], {})) for item in ITEMS[name] if item["kind"] not in without]
    return [*items, *extra]


def event(reason, message, at, kind="PersistentVolumeClaim", name="xfs-data", **subject):
    about = {"kind": kind, "name": name, **subject}
    return {"kind": "Event", "involvedObject": about, "reason": reason, "message": message, "lastTimestamp": at}


@pytest.mark.parametrize("name", TEXTS)
def test_each_dump_is_diagnosed_as_its_name_says(name):
    (view,) = read_dumps([str(DUMPS / f"{name}.yaml")])
    assert [finding.cause for finding in diagnose(view).findings] == ([] if name in ("healthy", "finished") else [name])


def _typed_lists(items):
    bare = [(item["kind"], {key: value for key, value in item.items() if key != "kind"}) for item in items]
    return "\n".join(json.dumps({"kind": f"{kind}List", "items": [item]}) for kind, item in bare)


FORMS = {
    "json list": lambda text, items: json.dumps({"kind": "List", "items": items}, indent=4),
    "json array": lambda text, items: json.dumps(items),
    "lists from the API": lambda text, items: _typed_lists(items),
    "documents": lambda text, items: "---\n" + "---\n".join(map(json.dumps, items)).replace("}---", "}\n---"),
    "yaml documents": lambda text, items: yaml.dump_all(items, Dumper=yaml.CSafeDumper),
    "run together": lambda text, items: "".join(
        yaml.dump({"apiVersion": ""} | item, sort_keys=False) for item in items
    ),
    "powershell": lambda text, items: text.replace("\n", "\r\n").encode("utf-16"),
    "powershell json": lambda text, items: json.dumps(items).encode("utf-16"),
    "byte-order mark": lambda text, items: text.encode("utf-8-sig"),
    "web page": lambda text, items: text.replace("  ", "\xa0 ").replace(": ", ":\xa0"),
    "remark before json": lambda text, items: f"// from production\n{json.dumps(items)}",
    "root's terminal": lambda text, items: f"root@cp-1:~# kubectl get pvc,pv,pod -o yaml\n{text}root@cp-1:~# ",
    "bracketed prompt": lambda text, items: f"[me@cp ~]$ sudo k3s kubectl get pvc\n{json.dumps(items)}\n[me@cp ~]$",
    "markdown": lambda text, items: f"```yaml\n$ kubectl get pvc,pv,pod -o yaml\n{text}```\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_dump_gives_the_same_view(form):
    assert views(FORMS[form](TEXTS[SAMPLE], ITEMS[SAMPLE])) == views(TEXTS[SAMPLE])


def test_objects_may_be_spread_over_files():
    assert views(*map(json.dumps, ITEMS[SAMPLE])) == views(TEXTS[SAMPLE])


def test_a_claim_alone_is_enough_and_what_is_missing_is_named():
    report = report_of(ITEMS[SAMPLE][:1])
    assert (report.cause, report.view.volume_bytes) == (SAMPLE, None)
    assert [phrase.split(",")[0] for phrase in report.view.unseen] == [
        "pods",
        "events",
        "the PersistentVolume pv-nocap",
    ]


def test_aliases_and_merges_are_followed():
    (view,) = views(
        "kind: PersistentVolumeClaim\nmetadata: {name: 2024}\nx: &size {storage: 1073741824}\n"
        "spec: {resources: {requests: *size}}\nstatus: {phase: Bound, capacity: {<<: *size}}"
    )
    assert (view.name, view.requested_bytes, view.capacity_bytes) == ("2024", GIB, GIB)


UNTOUCHED = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
ASKED = event("ExternalExpanding", "waiting for an external controller", "2027-01-01T00:00:00Z")
HOUR_LATER = event("Other", "", "2027-01-01T01:00:00Z", kind="Node")


def test_ages_are_judged_against_the_newest_time_in_the_dump():
    doomed = {"metadata": {"deletionTimestamp": "2031-01-01T00:00:00Z"}}
    (finding,) = report_of(edited("healthy", ASKED, PersistentVolumeClaim=UNTOUCHED, Pod=doomed)).findings
    assert "its age is unknown" in finding.evidence[0]
    report = report_of(edited("healthy", ASKED, HOUR_LATER, PersistentVolumeClaim=UNTOUCHED))
    assert report.cause == "no-resizer" and "60m" in report.findings[0].evidence[0]


def test_a_request_that_nothing_has_answered_is_likely_stalled():
    (finding,) = report_of(edited("healthy", ASKED, PersistentVolumeClaim=UNTOUCHED)).findings
    assert (finding.cause, finding.confidence) == ("no-resizer", "likely")


def test_a_finished_resize_admits_that_its_filesystem_was_not_measured():
    (doubt,) = report_of(ITEMS["finished"]).view.unseen
    assert doubt.startswith("the filesystem") and doubt.endswith("kubectl exec xfs-data -n default -- df -h")
    assert not report_of(ITEMS["node-expansion-running"]).view.unseen


def test_no_repair_is_offered_for_a_spurious_error_that_only_an_event_holds():
    late = event("VolumeResizeFailed", 'for volume "pv-xfs-data" : read-only', "2027-01-01T00:00:00Z", kind="Pod")
    (finding,) = report_of(edited("finished", late)).findings
    assert finding.cause == "spurious-node-error" and "--fix" not in finding.remedy


def test_a_lapsed_lease_and_a_crashing_container_show_that_the_resizer_is_down():
    place = {"namespace": "kube-system"}
    held = {"holderIdentity": "controller-0", "renewTime": "2026-12-31T00:00:00.000000Z"}
    lease = {"kind": "Lease", "metadata": place | {"name": "external-resizer-hostpath-test"}, "spec": held}
    crashing = {"name": "csi-resizer", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    crashing["lastState"] = {"terminated": {"reason": "OOMKilled"}}
    pod = {"kind": "Pod", "metadata": place | {"name": "controller-0"}, "status": {"containerStatuses": [crashing]}}
    stuck = edited("healthy", ASKED, HOUR_LATER, pod, PersistentVolumeClaim=UNTOUCHED)
    (finding,) = report_of([*stuck, lease]).findings
    assert finding.cause == "resizer-down" and "CrashLoopBackOff after OOMKilled" in finding.evidence[1]
    assert "kubectl logs controller-0 -n kube-system" in finding.remedy
    assert "may serve another driver" in report_of(stuck).findings[0].evidence[0]
    renewed = merged(lease, {"spec": {"renewTime": HOUR_LATER["lastTimestamp"]}})
    assert report_of([*stuck, renewed]).cause == "no-resizer"


@pytest.mark.parametrize(
    ("message", "at", "cause"),
    [
        (
            'failed while expanding volume "pv-xfs-data" : command not found',
            "2027-01-01T00:00:00Z",
            "node-tool-missing",
        ),
        ('failed while expanding volume "pv-xfs-data" : command not found', "2026-01-01T00:00:00Z", None),
        ('failed while expanding volume "pv-other" : command not found', "2027-01-01T00:00:00Z", None),
        ('SetUp failed for volume "pv-xfs-data" : no such ConfigMap', "2027-01-01T00:00:00Z", None),
    ],
)
def test_a_pods_event_counts_only_if_it_is_about_this_resize(message, at, cause):
    items = edited("node-expansion-running", event("FailedMount", message, at, kind="Pod"))
    assert report_of(items).cause == (cause or "node-expansion-running")


def test_a_failure_that_was_overcome_or_was_a_namesakes_is_no_finding():
    overcome = event("VolumeResizeFailed", 'for volume "pv-xfs-data" : busy', "2026-12-25T05:26:18Z", kind="Pod")
    namesakes = event("FileSystemResizeFailed", "read-only", "2027-01-01T00:00:00Z", uid="another")
    assert report_of(edited("finished", overcome, namesakes)).findings == ()


def test_without_recovery_the_drivers_own_error_outranks_the_resizers_later_guess():
    calling = merged(UNTOUCHED, {"status": {"conditions": [{"type": "Resizing", "status": "True"}]}})
    said = "rpc error: code = FailedPrecondition desc = volume with existing snapshots"
    first = event("VolumeResizeFailed", said, "2027-01-01T00:00:00Z")
    later = event("VolumeResizeFailed", "driver only supports offline expansion", "2027-01-01T00:05:00Z")
    assert report_of(edited("healthy", first, later, PersistentVolumeClaim=calling)).cause == "snapshots-block"


def test_a_refused_size_is_a_failure_even_if_the_condition_was_left_out():
    bare = {"status": {"conditions": None}}
    assert report_of(edited("size-over-limit", PersistentVolumeClaim=bare)).cause == "size-over-limit"
    assert report_of(edited("size-over-limit", without=["Event"], PersistentVolumeClaim=bare)).state == "failed"


def test_events_of_the_newer_api_are_read():
    about = {"kind": "Pod", "name": "xfs-data"}
    newer = {"kind": "Event", "regarding": about, "reason": "VolumeResizeFailed", "note": 'volume "pv-xfs-data": no'}
    newer["series"] = {"lastObservedTime": "2027-01-01T00:00:00.000000Z"}
    assert report_of(edited("node-expansion-running", newer)).cause == "node-driver-error"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"CSINode": {"spec": {"drivers": []}}}, "node-unavailable"),
        ({"Pod": {"status": {"phase": "Succeeded"}}}, "waiting-for-pod"),
        ({"Pod": {"spec": {"nodeName": None}}}, "waiting-for-pod"),
        (
            {"Pod": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "xfs-data", "readOnly": True}}]}}},
            "read-only-mount",
        ),
    ],
)
def test_the_node_step_depends_on_who_has_the_claim_mounted(changes, cause):
    assert report_of(edited("node-expansion-running", **changes)).cause == cause


def _alias_bomb(opening, closing):
    levels = [f"a{level}: &a{level} {opening}{', '.join([f'*a{level - 1}'] * 9)}{closing}" for level in range(1, 30)]
    return "\n".join(["kind: List", "a0: &a0 {x: y}", *levels])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "holds no PersistentVolumeClaim"),
        ("kind: List\nitems: [words]", "not a Kubernetes object"),
        ("metadata: {name: data}", "has no kind"),
        ("kind: List\nitems:\n\t- x", "dump:3:1: not valid YAML"),
        ('{"kind": "List",\n "items": [', "dump:2:12: not valid JSON"),
        ("kind: \x07List", "control character"),
        ("kind: PersistentVolumeClaim\nspec: [1]", r"not as Kubernetes writes it.*\$\.spec"),
        ("kind: PersistentVolumeClaim\nmetadata: {name: a}\nstatus: {capacity: {storage: 1GB}}", "claim a.*'1GB'"),
        (f"kind: List\na: &a {'x' * 100_000}\nb: [{'*a, ' * 2000}]", "aliases expand"),
        ("kind: &a [*a]", "refers to nothing"),
        (_alias_bomb("[", "]"), "aliases expand"),
        (_alias_bomb("{<<: [", "]}"), "aliases expand"),
        ("kind: " + "[" * 100_000, "nest"),
        ("items:\n" + "- " * 200, "levels deep"),
        ('{"items": [' * 100_000, "levels deep"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_refused_with_its_cause(text, problem):
    with pytest.raises(BadInput, match=problem):
        views(text)


def test_input_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(MAX_INPUT_BYTES + 1)
    with pytest.raises(BadInput, match="over 256MiB"):
        read_dumps([file.name])


def _explains_or_refuses(data):
    with contextlib.suppress(BadInput):
        for view in views(data):
            lines = []
            print_explanation(diagnose(view), lines.append)
            assert lines[0].startswith(one_line(view.target) if view.name else "The ")


@pytest.mark.parametrize("name", ["\n", "a\tb", "\x1b[2J", "\x85"])
def test_a_name_with_control_characters_is_shown_on_one_plain_line(name):
    items = copy.deepcopy(ITEMS["healthy"])
    items[0]["metadata"]["name"] = name
    shown = []
    print_explanation(diagnose(*views(json.dumps(items))), shown.append)
    headline = shown[0].partition("\n")[0]
    assert headline.isprintable() and " in default: " in headline


@quick
@given(st.binary(max_size=200) | st.text("-:&*!|>{}[]\"'?<,#%@`\n\t a1", max_size=60).map(str.encode))
def test_any_bytes_give_views_or_our_own_error(data):
    _explains_or_refuses(data)


@pytest.mark.slow
@quick
@given(st.sampled_from(list(TEXTS.values())), st.integers(0, 14_000), st.integers(0, 300), st.text(max_size=5))
def test_a_damaged_dump_gives_views_or_our_own_error(text, start, length, inserted):
    _explains_or_refuses(text[:start] + inserted + text[start + length :])


def _places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from _places(child)


ODD_TEXT = ["", "0", "-1", "8Ei", "1e999", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59", "2026-12-25", "{x}"]
ODD_TEXT += ["\ud800", "NodeResizeInfeasible", "NodeResizeFailed", "Pod", "rpc error: code = Nonsense"]
ODD_VALUES = st.sampled_from([*ODD_TEXT, None, True, 7, 1.5, [], {}, [None], {"storage": []}]) | st.text(max_size=8)


@pytest.mark.slow
@settings(quick, max_examples=500)
@given(st.sampled_from(list(ITEMS)), st.lists(st.tuples(st.integers(0, 10**6), ODD_VALUES), min_size=1, max_size=4))
def test_any_value_in_any_field_gives_views_or_our_own_error(name, edits):
    items = copy.deepcopy(ITEMS[name])
    everywhere, claim_and_volume = list(_places(items)), list(_places(items[:2]))
    for number, value in edits:
        places = everywhere if number % 2 else claim_and_volume
        holder, key = places[number // 2 % len(places)]
        holder[key] = value
    _explains_or_refuses(json.dumps(items))


@pytest.mark.slow
def test_the_command_reads_files_and_standard_input_and_exits_by_the_worst_state(volgrow):
    arguments = ("explain", "-f", DUMPS / "healthy.yaml", "-f", "-", "-o", "json")
    big, healthy = json.loads(volgrow(*arguments, stdin=TEXTS["size-over-limit"], expect=1).stdout)
    assert (healthy["state"], healthy["cause"], healthy["findings"]) == ("ready", None, [])
    assert (big["target"], big["requested_bytes"], big["filesystem_bytes"]) == ("pvc/xfs-big", 30 * GIB, None)
    assert list(big["findings"][0]) == [
        "cause",
        "summary",
        "evidence",
        "clears_itself",
        "remedy",
        "confidence",
        "commands",
    ]


@pytest.mark.slow
def test_people_see_the_layers_where_growth_stopped_and_no_escape_code(volgrow):
    text = (
        TEXTS["size-over-limit"]
        .replace("'failed to expand", '"\\e[2J failed')
        .replace("21474836480'", '21474836480"', 1)
    )
    lines = volgrow("explain", "pvc/xfs-big", "-f", "-", stdin=text, expect=1).stdout.splitlines()
    assert lines[0] == "pvc/xfs-big in default: failed (size-over-limit)"
    assert lines[3].split() == ["30GiB", "30GiB", "1GiB", "1GiB", "-"]
    assert lines[4].index("^ stopped at the controller step") == lines[2].index("BACKEND")
    assert "volgrow resize pvc/xfs-big 2GiB -n default" in map(str.strip, lines)
    assert "\\x1b[2J" in "".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spell",
    [
        lambda items: json.dumps({"items": items}, ensure_ascii=False),
        lambda items: yaml.dump({"items": items}, Dumper=yaml.CSafeDumper, allow_unicode=True),
    ],
    ids=["json", "yaml"],
)
def test_a_large_dump_is_read_in_three_times_its_size(spell, tmp_path):
    notes = {f"note-{number}": "x" for number in range(60)}
    pods = [
        {"kind": "Pod", "metadata": {"name": f"pod-{number}", "annotations": notes | {"wide": "\U0001f4be"}}}
        for number in range(2500)
    ]
    (path := tmp_path / "dump").write_text(spell([*ITEMS[SAMPLE], *pods]))
    read_dumps([str(DUMPS / "healthy.yaml")])  # what is loaded once is not the dump's
    tracemalloc.start()
    try:
        (view,) = read_dumps([str(path)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert diagnose(view).cause == SAMPLE and peak < 3 * path.stat().st_size


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Expander.NodeExpand found CSI plugin x to not support node expansion", "node-expansion-unsupported"),
        ("Unable to attach or mount volumes: unmounted volumes=[data], unattached volumes=[]", "pod-cannot-start"),
        (
            "Unable to attach or mount volumes: unmounted volumes=[config], unattached volumes=[data]",
            "node-expansion-running",
        ),
    ],
)
def test_a_pods_event_that_names_no_pv_is_placed_by_the_pods_volumes(message, cause):
    waiting = {
        "status": {"phase": "Pending"},
        "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "xfs-data"}}]},
    }
    failure = event("FailedMount", message, "2027-01-01T00:00:00Z", kind="Pod")
    assert report_of(edited("node-expansion-running", failure, Pod=waiting)).cause == cause


def test_an_error_that_only_an_event_holds_counts_in_a_dump():
    calling = merged(UNTOUCHED, {"status": {"allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"}}})
    said = event("VolumeResizeFailed", "rpc error: code = Internal desc = quota exceeded", "2027-01-01T00:00:00Z")
    assert report_of(edited("healthy", said, PersistentVolumeClaim=calling)).cause == "provider-quota"
