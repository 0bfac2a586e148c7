import base64
import contextlib
import json
import unicodedata
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrow.core.errors import BadInput
from volgrow.core.text import MASK, decode_text, printable, redact, shorten

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@seeded
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0")),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_file_reads_the_same_however_it_was_saved(rest, encoding, mark, line_end):
    text = f"id\n{rest}"
    assert decode_text((mark + text.replace("\n", line_end)).encode(encoding), "f") == text


@seeded
@given(st.sampled_from([b"", b"\xff\xfe", b"\0\0\xfe\xff", b"a\0", b"a\0\0\0"]), st.binary())
def test_any_bytes_give_text_or_our_own_error(start, rest):
    with contextlib.suppress(BadInput):
        assert "\r" not in decode_text(start + rest, "f")


@pytest.mark.parametrize(
    ("data", "place"),
    [(b"a\nb\xe9 ", "2:2"), (b"a\r\nb\xe9 ", "2:2"), (b"a\rb\xe9 ", "2:2"), (b"\xef\xbb\xbfb\xe9 ", "1:2")],
)
def test_a_file_in_another_encoding_is_refused_at_its_line_and_column(data, place):
    with pytest.raises(BadInput, match=f"^f:{place}: not UTF-8 text"):
        decode_text(data, "f")


def test_escape_codes_are_spelt_out_and_ordinary_text_is_kept():
    assert printable("\x1b[2J\r\u202e\udc80 é\n\t") == "\\x1b[2J\\r\\u202e\\udc80 é\n\t"


@seeded
@given(st.text(st.characters(categories=["Cc", "Cs", "L"])))
def test_printable_text_holds_nothing_that_a_terminal_obeys(text):
    assert all(unicodedata.category(char) not in ("Cc", "Cs") or char in "\n\t" for char in printable(text))


def test_a_long_text_keeps_both_ends():
    assert shorten("cause" + "x" * 99 + "fault", 15) == "cause ... fault"


@seeded
@given(st.text(max_size=40), st.integers(0, 40))
def test_shortened_text_fits_its_limit(text, limit):
    short = shorten(text, limit)
    assert len(short) <= limit and (short == text) == (len(text) <= limit)


@pytest.mark.parametrize("secret", ["hunter2!", 'pä ss/"word\\', "from-a-file\n", "a.b*c(d[e"])
@pytest.mark.parametrize(
    "spell",
    [
        str.strip,
        quote,
        quote_plus,
        lambda secret: json.dumps(secret)[1:-1],
        lambda secret: base64.b64encode(secret.encode()).decode(),
    ],
)
def test_a_secret_is_masked_however_the_driver_spells_it(secret, spell):
    assert redact(f"bad key <{spell(secret)}>", [secret]) == f"bad key <{MASK}>"


def test_a_part_of_a_secret_is_masked():
    secrets = ["user=me,password=hunter2", "-- KEY --\nc2VjcmV0\n-- END --"]
    assert redact("tried hunter2 and c2VjcmV0", secrets) == f"tried {MASK} and {MASK}"


def test_a_short_or_empty_secret_does_not_destroy_the_message():
    assert redact("error 21: flag ro", ["ro", "1", "", " "]) == f"error 21: flag {MASK}"


@seeded
@given(st.text(), st.text(min_size=11).filter(lambda secret: len(secret.strip()) > len(MASK)), st.text())
def test_no_secret_survives_whatever_surrounds_it(before, secret, after):
    assert secret.strip() not in redact(before + secret + after, [secret])
