"""pvc-autoresizer's annotations, quirks included, so that a cluster can change over without edits."""

import re

from volgrow.core.errors import BadInput
from volgrow.core.growth.policy import Amount
from volgrow.core.sizes import parse_quantity
from volgrow.core.text import quoted

PREFIX = "resize.topolvm.io/"
ENABLED = PREFIX + "enabled"
LIMIT = PREFIX + "storage_limit"
THRESHOLD = PREFIX + "threshold"
INODES_THRESHOLD = PREFIX + "inodes-threshold"
INCREASE = PREFIX + "increase"
FILESYSTEM_BEFORE = PREFIX + "pre_capacity_bytes"

# Wider than our own percentages: a sign, an exponent and a repeated % are all accepted there.
_PERCENT = re.compile(r"([+-]?(?:[0-9]{1,32}\.?[0-9]{0,32}|\.[0-9]{1,32})(?:[eE][+-]?[0-9]{1,3})?)%+")


def parse_percentage(text: str) -> Amount:
    found = _PERCENT.fullmatch(text)
    if not found or not 0 <= float(found[1]) <= 100:
        raise BadInput(f"{quoted(text)} is not a percentage from 0% to 100%")
    return Amount(percent=float(found[1]))


def parse_amount(text: str) -> Amount:
    if text.endswith("%"):
        return parse_percentage(text)
    if not (size := parse_quantity(text)):
        raise BadInput(f"{text!r} must be above zero")
    return Amount(fixed=size)


def parse_filesystem_before(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text):
        raise BadInput(f"{quoted(text)} is not a number of bytes; remove the annotation")
    return int(text)
