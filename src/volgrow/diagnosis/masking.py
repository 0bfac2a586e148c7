"""Secrets in a peer's text whose values we do not know, found by their shape or by their label."""

import re

from volgrow.core.text import MASK

_LABEL = (
    r"pass(?:word|wd|phrase)|pwd|token|(?:secret|access|account|api|admin|user|private|encryption|auth)[_-]?key"
    r"|(?:client|chap|initiator|target)[_-]?secret|(?<![\w-])sig|signature|credential"
)
_QUOTE = r"""\\{0,8}["']"""
_LABELLED = re.compile(
    # After a bare "token: " comes prose, as in "failed to get token: timeout", unless it has a digit in it.
    rf"""(?i)((?:{_LABEL})(?:{_QUOTE})?(?: ?[:=] ?{_QUOTE}))[^"'\\\n]{{1,4096}}+"""
    rf"""|((?:{_LABEL})=|--(?:key|password|token)[ =])[^\s"'\\,;&\]}}]++"""
    rf"""|((?:{_LABEL}): ?|\b(?:Bearer|Basic) )(?=[A-Za-z_./+-]{{0,64}}[\d=])[\w./+=~@!#$%^*-]{{6,}}+"""
)
_SECRETS_MAP = re.compile(rf"(?i)(\bsecrets(?:{_QUOTE})?: ?(?:\{{|map\[))[^\]}}]{{1,4096}}+")
_IN_URL = re.compile(r"(://[^\s/:@]{1,200}:)[^\s/@]{1,200}(?=@)")
_BY_SHAPE = re.compile(
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"  # AWS
    r"|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*+"  # a JSON web token
    r"|\bAQ[A-Za-z0-9+/]{36}=="  # Ceph
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+"
)


def mask_secrets(text: str) -> str:
    text = _BY_SHAPE.sub(MASK, text)
    for pattern in (_SECRETS_MAP, _IN_URL, _LABELLED):
        text = pattern.sub(_masked, text)
    return text


def _masked(found: re.Match[str]) -> str:
    label = "".join(filter(None, found.groups()))
    return found[0] if found[0].startswith(MASK[:-1], len(label)) else label + MASK
