import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import peer
from volgrow.core.durations import parse_duration
from volgrow.core.errors import BadInput
from volgrow.core.retry import Backoff
from volgrow.resizer.go_flags import HelpWanted, parse_flags
from volgrow.resizer.main import main
from volgrow.resizer.settings import FLAGS, settings_from

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)

GOOD_LINES = [
    "-v=5 -csi-address /csi/csi.sock --leader-election=true --timeout=150s --handle-volume-inuse-error=false",
    "--workers=0x10 -kube-api-burst 010 --kube-api-qps=2.5e1",
    "--workers=1_000 --timeout=+1.5h --resync-period=0 --retry-interval-max=.5m30.s",
    "--feature-gates=AnnotateFsResize=T --feature-gates=WatchList=0,",
    "--leader-election-labels=a:b,c:d --vmodule=cont*=4 --automaxprocs --log-flush-frequency=1s",
    "--version -- --unknown",
    "--version stray --unknown",
]
BAD_LINES = [
    "--timeout=10",
    "--timeout=1d",
    "--timeout=",
    "--timeout=3000000h",
    "--workers=1.0",
    "--workers=09",
    "--workers=9223372036854775808",
    "--workers",
    "--kube-api-qps=fast",
    "--leader-election=yes",
    "--leader_election",
    "--time=1s",
    "---v=1",
    "-=1",
    "-v=-1",
    "--vmodule=4",
    "--feature-gates=AnnotateFsResize",
    "--feature-gates=AnnotateFsResize=on",
    "--leader-election-labels=a=b",
]


def read(line):
    return settings_from(parse_flags(line.split(), FLAGS).values)


@pytest.fixture
def run_main(capsys, restored_logging):
    return lambda *words: (main(list(words)), capsys.readouterr())


def test_without_flags_there_are_100_workers_and_no_rate_limit():
    found = read("")
    assert (found.workers, found.qps, found.timeout_seconds, found.backoff) == (100, None, 10, Backoff(1, 300))
    assert found.gates.recovery and found.gates.annotate_pre_resize and found.gates.release_lease
    assert found.waits_for_pods and not found.wakes_kubelet and found.election is None


def test_one_dash_and_two_mean_the_same_and_the_last_repeat_wins():
    found = read("-workers 3 --workers=0x10 --timeout 1m30s -kube-api-qps=2.5 --kube-api-burst=010")
    assert (found.workers, found.timeout_seconds, found.qps, found.burst) == (16, 90, 2.5, 8)


def test_a_boolean_never_takes_the_next_word_and_that_word_ends_the_flags():
    line = parse_flags(["--leader-election", "false", "--workers=3"], FLAGS)
    assert (line.values["leader-election"], line.values["workers"]) == (True, 100)
    assert line.ignored == ["false", "--workers=3"]


def test_gates_and_labels_accumulate():
    gates = read("--feature-gates=AnnotateFsResize=false --feature-gates=VolumeAttributesClass=f,WatchList=1").gates
    assert (gates.annotate_pre_resize, gates.attributes_classes, gates.recovery) == (False, False, True)
    election = read("-leader-election -leader-election-labels=a:b -leader-election-labels=c:d").election
    assert election.labels == {"a": "b", "c": "d"}


def test_retired_flags_are_accepted():
    assert read("--logtostderr --alsologtostderr=false --log_dir /var/log --stderrthreshold=INFO") == read("")
    assert read("--csiTimeout=15s").timeout_seconds == 15


@pytest.mark.parametrize("line", GOOD_LINES)
def test_lines_that_go_accepts_are_accepted(line, run_main):
    assert run_main("--version", *line.split())[0] == 0


@pytest.mark.parametrize("line", BAD_LINES)
def test_a_line_that_does_not_parse_gives_the_usage_and_exit_2(line, run_main):
    status, output = run_main(*line.split())
    assert status == 2 and "flag" in output.err.splitlines()[0] and "Usage:" in output.err and not output.out


@pytest.mark.slow
def test_external_resizer_agrees_about_every_one_of_those_lines():
    def status(line):
        return subprocess.run([peer("csi-resizer"), "--version", *line.split()], capture_output=True).returncode

    assert {line: status(line) for line in GOOD_LINES} == dict.fromkeys(GOOD_LINES, 0)
    assert {line: status(line) for line in BAD_LINES} == dict.fromkeys(BAD_LINES, 2)


@pytest.mark.slow
def test_every_flag_of_external_resizer_is_known():
    usage = subprocess.run([peer("csi-resizer"), "-h"], capture_output=True, text=True).stderr
    theirs = {line.split()[0][1:] for line in usage.splitlines() if line.startswith("  -")}
    assert len(theirs) > 25 and theirs <= {flag.name for flag in FLAGS}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--feature-gates=Teleport=true", "unrecognized feature gate: Teleport"),
        ("--csi-address=tcp://127.0.0.1:1", "not a driver's socket"),
        ("--http-endpoint=:1 --metrics-address=:2", "only one of"),
        ("--logging-format=xml", "text or json"),
        ("--workers=0", "--workers must be above zero"),
        ("--kube-api-qps=5 --kube-api-burst=-1", "must not be negative"),
        ("--http-endpoint=:1 --metrics-path=metrics", "must start with a slash"),
        ("--kubeconfig=/absent", "/absent"),
        ("--leader-election --leader-election-lease-duration=5s", "lease duration > renew deadline"),
    ],
)
def test_flags_that_nothing_could_run_with_give_exit_1(line, said, run_main):
    status, output = run_main(*line.split())
    assert status == 1 and said in output.err


def test_help_lists_the_flags_and_exits_0(run_main):
    status, output = run_main("-help")
    assert status == 0 and "--wake-kubelet" in output.out and "logtostderr" not in output.out


values = (
    st.text(max_size=12) | st.text("0123456789.+-_=,:xemshnu", max_size=12) | st.sampled_from(["inf", "nan", "true"])
)
words = st.builds("--{}={}".format, st.sampled_from([flag.name for flag in FLAGS]), values) | values


@seeded
@given(st.lists(words, max_size=3))
def test_any_command_line_gives_usable_settings_or_our_own_error(line):
    with contextlib.suppress(BadInput, HelpWanted):
        found = settings_from(parse_flags(line, FLAGS).values)
        assert found.workers > 0 and found.timeout_seconds > 0 and found.backoff.delay(1) > 0
        assert found.qps is None or found.qps > 0


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("-0", 0),
        ("500ms", 0.5),
        ("1m30s", 90),
        ("1.5h", 5400),
        ("-2m", -120),
        ("1µs1ns", 1.001e-6),
        (".5s", 0.5),
    ],
)
def test_durations_read_as_in_go(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "s", ".s", "1S", "1 s", "1s ", "1s\n", "1e3s", "1m-3s", "٣s", "1s" * 10_000]
)
def test_what_is_no_duration_is_refused_briefly(text):
    with pytest.raises(BadInput, match="not a duration") as refusal:
        parse_duration(text)
    assert len(str(refusal.value)) < 200


@seeded
@given(st.integers(0, 10**5), st.integers(0, 10**5), st.integers(0, 10**5))
def test_the_parts_of_a_duration_add_up(hours, minutes, milliseconds):
    expected = (hours * 3_600_000 + minutes * 60_000 + milliseconds) / 1000
    assert parse_duration(f"{hours}h{minutes}m{milliseconds}ms") == expected


@seeded
@given(values | st.lists(st.builds("{}{}".format, st.integers(0) | st.floats(), st.sampled_from("smhd"))).map("".join))
def test_any_text_gives_a_duration_or_our_own_error(text):
    with contextlib.suppress(BadInput):
        assert abs(parse_duration(text)) <= 2**63 / 1e9
