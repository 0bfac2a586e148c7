"""Stored JSON, spoilt one field at a time."""

import json

_ODD_VALUES = (
    *(None, True, 0, -1, 1.5, 2**63, 10**400, [], {}, [[]], [None], {"a": 1}),
    *("", "x", "../x", "/", "\0", "\x1b[2J\n  Next: rm", "\ud800", "0001-01-01T00:00:00Z", "2026-01-01T00:00:00"),
)


def corrupted_values(value):
    """Copies in which one value, at any depth, is odd or left out."""
    yield from _ODD_VALUES
    if isinstance(value, dict):
        for key, inner in value.items():
            yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: spoilt} for spoilt in corrupted_values(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], spoilt, *value[at + 1 :]] for spoilt in corrupted_values(inner))


def corrupted_texts(text, random):
    """As bytes: each of those, then the text cut short, with a byte changed, and nested without end."""
    yield from (json.dumps(each).encode() for each in corrupted_values(json.loads(text)))
    data = text.strip().encode()
    for at in random.sample(range(len(data)), 20):
        yield data[:at]
        yield data[:at] + bytes([random.randrange(256)]) + data[at + 1 :]
    yield b"[" * 100_000
