from datetime import UTC, datetime

import pytest

from volgrow.core.errors import BadInput
from volgrow.core.growth.budget import GrowthRecord, parse_budgets
from volgrow.core.growth.policy import Amount, PolicySettings, Rule
from volgrow.core.sizes import GIB
from volgrow.platforms.kubernetes.autoscale.policy import AnnotatedObject, pvc_policy, read_record, record_annotations

NOW = datetime(2031, 1, 1, tzinfo=UTC)
THEIR_LIMIT = "resize.topolvm.io/storage_limit"
THEIR_MARK = "resize.topolvm.io/pre_capacity_bytes"
NO_FLAGS = PolicySettings()


def ours(**values):
    return {f"volgrow.io/{name.replace('_', '-')}": value for name, value in values.items()}


def policy(claim=(), sts=(), namespace=(), storage_class=(), flags=NO_FLAGS, enabled=False):
    above = {"sts/db": sts, "namespace/shop": namespace, "storageclass/fast": storage_class}
    sources = [AnnotatedObject(name, dict(annotations)) for name, annotations in above.items()]
    return pvc_policy(AnnotatedObject("pvc/data", dict(claim)), sources, flags, autoresizer_class=enabled)


def test_nothing_grows_without_a_limit():
    assert policy(ours(threshold="20%"), storage_class=ours(budget="1/6h"), enabled=True) is None
    with pytest.raises(BadInput, match="has no limit"):
        policy(ours(autoscale="true"))


def test_the_nearest_choice_wins():
    found = policy(
        ours(threshold="1%"),
        ours(threshold="2%", min_step="2Gi"),
        ours(threshold="3%", min_step="3Gi", max_step="30Gi"),
        ours(limit="1Ti", max_step="40Gi"),
        PolicySettings(max_step=Amount(GIB), inodes_threshold=Amount(percent=5)),
    )
    assert (found.threshold, found.min_step) == (Amount(percent=1), Amount(2 * GIB))
    assert (found.max_step, found.inodes_threshold) == (Amount(30 * GIB), Amount(percent=5))


@pytest.mark.parametrize("place", ["claim", "sts", "namespace", "storage_class"])
def test_the_lowest_limit_wins_wherever_it_is(place):
    places = dict.fromkeys(["claim", "sts", "namespace", "storage_class"], ours(limit="1Ti"))
    assert policy(**places | {place: ours(limit="5Gi")}).limit_bytes == 5 * GIB


def test_a_tenant_cannot_lift_a_limit_with_pvc_autoresizers_annotation():
    found = policy({THEIR_LIMIT: "1Ti"}, namespace=ours(limit="5Gi"), enabled=True)
    assert (found.limit_bytes, found.rule) == (5 * GIB, Rule.PVC_AUTORESIZER)


def test_every_budget_holds():
    flags = PolicySettings(budgets=parse_budgets("4/24h"))
    found = policy(ours(budget="24/1s"), storage_class=ours(limit="1Ti", budget="1/6h"), flags=flags)
    assert found.budgets == parse_budgets("24/1s, 1/6h, 4/24h")


def test_a_class_can_set_a_ceiling_and_leave_the_choice_to_each_claim():
    ceiling = ours(limit="5Gi", autoscale="false")
    assert policy(storage_class=ceiling) is None
    assert policy(ours(autoscale="true"), storage_class=ceiling).limit_bytes == 5 * GIB
    assert policy(ours(autoscale="False"), storage_class=ours(limit="5Gi")) is None


@pytest.mark.parametrize(("limit", "enabled"), [("10Gi", False), ("", True), ("0", True), ("0Gi", True)])
def test_pvc_autoresizer_needs_its_class_and_a_limit_above_zero(limit, enabled):
    assert policy({THEIR_LIMIT: limit}, enabled=enabled) is None


def test_a_claim_that_opted_out_of_pvc_autoresizer_stays_out():
    assert policy({THEIR_LIMIT: "0"}, storage_class=ours(limit="5Gi"), enabled=True) is None


def test_a_budget_moves_a_pvc_autoresizer_claim_to_prediction_and_keeps_its_choices():
    claim = {THEIR_LIMIT: "10Gi", "resize.topolvm.io/increase": "2Gi", "resize.topolvm.io/threshold": "25%"}
    found = policy(claim, storage_class=ours(budget="1/6h"), enabled=True)
    assert (found.rule, found.min_step, found.threshold) == (Rule.PREDICTIVE, Amount(2 * GIB), Amount(percent=25))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("limit", "100GB", "not a Kubernetes quantity"),
        ("limit", "100", "with its unit"),
        ("limit", "500m", "with its unit"),
        ("limit", "-1Gi", "negative"),
        ("limit", "9" * 100_000, "not a Kubernetes quantity"),
        ("threshold", "100%", "less than 100%"),
        ("inodes_threshold", "1000", "not a percentage"),
        ("min_step", "0%", "no growth"),
        ("max_step", "1,5Gi", "not a Kubernetes quantity"),
        ("budget", "6h", "such as 1/6h"),
        ("budget", "0/6h", "out of range"),
        ("budget", "25/24h", "out of range"),
        ("budget", "1/-6h", "out of range"),
        ("budget", "1/1d", "not a duration"),
        ("autoscale", "yes", "neither"),
        ("budjet", "1/6h", "did you mean volgrow.io/budget"),
        ("maxStep", "1Gi", "did you mean volgrow.io/max-step"),
    ],
    ids=lambda value: value[:20],
)
def test_an_administrators_typo_stops_growth_and_is_named(name, value, words):
    with pytest.raises(BadInput, match=words) as error:
        policy(ours(limit="1Ti"), namespace=ours(**{name: value}))
    assert "namespace/shop" in str(error.value) and len(str(error.value)) < 300


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("storage_limit", "lots"),
        ("increase", "200%"),
        ("increase", "0"),
        ("threshold", "-1%"),
        ("inodes-threshold", "9"),
    ],
)
def test_what_pvc_autoresizer_rejects_is_rejected(name, value):
    with pytest.raises(BadInput, match=f"resize.topolvm.io/{name} of pvc/data"):
        policy({THEIR_LIMIT: "10Gi", f"resize.topolvm.io/{name}": value}, enabled=True)


def test_blank_values_and_stray_spaces_are_harmless():
    assert policy(ours(limit=" 5Gi\n", threshold="")) == policy(ours(limit="5Gi"))


def test_a_record_is_read_back_and_keeps_pvc_autoresizers_mark_current():
    record = GrowthRecord((datetime(2030, 1, 1, tzinfo=UTC),), 1000, 950)
    written = record_annotations(record, AnnotatedObject("pvc/data", {THEIR_LIMIT: "10Gi"}))
    assert written[THEIR_MARK] == "1000" and read_record(AnnotatedObject("pvc/data", written), NOW) == record
    assert read_record(AnnotatedObject("pvc/data", written | {THEIR_MARK: "2000"}), NOW) == GrowthRecord(
        record.changes, 2000
    )
    assert THEIR_MARK not in record_annotations(record, AnnotatedObject("pvc/data", {}))


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"changes":["2030-01-01T00:00:00"]}', '{"changes":["9999-12-31T23:59:59Z"]}', '{"x":' + "[" * 99_999],
    ids=lambda text: text[:36],
)
def test_a_damaged_record_does_not_read_as_an_unspent_budget(text):
    with pytest.raises(BadInput, match="remove it"):
        read_record(AnnotatedObject("pvc/data", ours(growth_record=text)), NOW)
