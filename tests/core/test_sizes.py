import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrow.core.errors import BadInput
from volgrow.core.sizes import (
    GIB,
    MAX_BYTES,
    MIB,
    format_exact,
    format_quantity,
    format_size,
    parse_quantity,
    parse_size,
    parse_size_request,
)

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
sizes = st.integers(0, MAX_BYTES) | st.builds(
    lambda n, unit: n * unit, st.integers(1, 999), st.sampled_from([10**9, GIB])
)
near_misses = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "+", "-", " ", "++"]),
    st.text("0123456789.,", max_size=22),
    st.sampled_from(["", "Gi", " GiB", "m", "E", "Ei", "e999", "e-999", "%", " %", "b", "\n", "_0", "/0", "\u0663"]),
)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1024", 1024),
        ("10GiB", 10 * GIB),
        ("10gi", 10 * GIB),
        ("1.5 gb", 1_500_000_000),
        ("1\u00a0GiB", GIB),
        ("500m", 500_000_000),
        (".5KiB", 512),
        ("1,024MiB", GIB),
        ("1.9B", 1),
        ("9007199254740993", 2**53 + 1),
        ("4.35GB", 4_350_000_000),
    ],
)
def test_sizes_are_read_exactly(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a size"),
        ("GiB", "is not a size"),
        ("-1GiB", "is negative"),
        ("1,5G", "is ambiguous"),
        ("0,500G", "is ambiguous"),
        ("1.2.3G", "is not a number"),
        ("10 gigs", "unknown unit 'gigs'"),
        ("1e3", "unknown unit"),
        ("8EiB", "is too large"),
        pytest.param("9" * 100_000, "is not a size", id="very long"),
    ],
)
def test_a_bad_size_is_refused_briefly_with_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        parse_size(text)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("20Gi", 20 * GIB),
        ("1.5Gi", 1536 * MIB),
        ("2G", 2 * 10**9),
        ("1k", 1000),
        ("500m", 1),
        ("1288490188800m", 1288490189),
        ("12e6", 12_000_000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1e-3", 1),
        ("+5.", 5),
        ("0", 0),
        ("100Ei", MAX_BYTES),
    ],
)
def test_quantities_round_up_to_whole_bytes(text, size):
    assert parse_quantity(text) == size


@pytest.mark.parametrize("text", ["", "Gi", "1GiB", "1gi", "1K", "1 Gi", "1Gi\n", "1e", "1e3Gi", "-1", "1e9999999"])
def test_what_is_not_a_quantity_of_storage_is_refused(text):
    with pytest.raises(BadInput):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("size", "quantity", "exact", "rounded"),
    [
        (0, "0", "0B", "0B"),
        (1023, "1023", "1023B", "1023B"),
        (1536 * MIB, "1536Mi", "1536MiB", "1.5GiB"),
        (100 * GIB, "100Gi", "100GiB", "100GiB"),
        (2 * 10**9, "1953125Ki", "2GB", "1.86GiB"),
    ],
)
def test_sizes_are_spelt_for_kubernetes_for_commands_and_for_people(size, quantity, exact, rounded):
    assert (format_quantity(size), format_exact(size), format_size(size)) == (quantity, exact, rounded)


@pytest.mark.parametrize(
    ("text", "size"),
    [("20GiB", 20 * GIB), (" 20Gi ", 20 * GIB), ("+5G", GIB + 5 * 10**9), ("+25%", 1280 * MIB), ("+0.01%", GIB + MIB)],
)
def test_a_request_is_a_size_or_an_addition(text, size):
    request = parse_size_request(text)
    assert (request.resolve(GIB), request.is_relative) == (size, "+" in text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("20", "needs a unit"),
        ("+20", "needs a unit"),
        ("25%", r"write \+25%"),
        ("+x%", "percentage"),
        ("-5G", "negative"),
    ],
)
def test_an_ambiguous_request_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_size_request(text)


def test_an_addition_cannot_overflow():
    with pytest.raises(BadInput, match="too large"):
        parse_size_request("+1B").resolve(MAX_BYTES)


@pytest.mark.parametrize("parse", [parse_size, parse_quantity, lambda text: parse_size_request(text).resolve(GIB)])
@seeded
@given(text=st.text() | near_misses)
def test_any_text_gives_a_size_or_our_own_error(parse, text):
    with contextlib.suppress(BadInput):
        size = parse(text)
        assert type(size) is int and 0 <= size <= MAX_BYTES


@seeded
@given(sizes)
def test_a_size_that_we_spell_is_read_back_the_same(size):
    assert parse_quantity(format_quantity(size)) == size
    assert parse_size_request(format_exact(size)).resolve(1) == size


@seeded
@given(st.integers(0, 7 * 2**60))
def test_a_rounded_size_is_within_one_percent(size):
    assert abs(parse_size(format_size(size)) - size) <= size / 100


@seeded
@given(st.integers(1, 2**50), st.integers(1, 1000))
def test_a_percentage_adds_at_least_that_much_and_less_than_a_mebibyte_more(present, percent):
    exact = present * Fraction(100 + percent, 100)
    assert exact <= parse_size_request(f"+{percent}%").resolve(present) < exact + MIB
