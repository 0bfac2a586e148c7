"""Turning sound input into input that is nearly sound."""

import json
import re

import yaml

_PIECES = [
    *"{}[]=,:\"'\\\n\t#\0é-.+%/|>&*!\x1b\ufeff٣",
    *("${", "/*", "*/", "<<EOF\n", "<<-EOF\n", "\nEOF\n", "\n---\n", "&a ", "*a", "<<: *a\n", "!!binary ", "? "),
    *(r"\u", r"\ud800", r"\xff", r"\777", "{" * 3000, "[" * 3000, " " * 3000, "a" * 3000),
]
_NUMBERS = ["0", "-1", "09", "0x1f", "1e999", "1e-999", "0.0000001", "NaN", ".inf", str(2**63), "9" * 60, "9" * 5000]
_VALUES = [
    *(None, True, 0, -1, 1.5, 10**400, [], {}, [None], [{}], {"a": None}, "", "x", "\x1b[2J", "\ud800", "a\nb"),
    *("0", "1m", "8Ei", "1e400", "-1Gi", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "2026-01-01T00:00:00"),
]


def _spliced(text, samples, random):
    start = random.randint(0, len(text))
    end = start + random.choice((0, 0, 1, 2, 10, 200))
    other = random.choice(samples)
    at = random.randint(0, len(other))
    piece = random.choice(("", random.choice(_PIECES), other[at : at + random.choice((5, 80))]))
    return text[:start] + piece + text[end:]


def _renumbered(text, _, random):
    found = random.choice([*re.finditer("[0-9]+", text), re.match("", text)])
    return text[: found.start()] + random.choice(_NUMBERS) + text[found.end() :]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _restructured(sample, random):
    """Valid JSON with a few odd values, which gets past the syntax to what reads it."""
    try:
        documents = json.loads(json.dumps(list(yaml.load_all(sample, yaml.CSafeLoader)), default=str))
    except (yaml.YAMLError, TypeError, ValueError):
        return sample
    places = [place for document in documents for place in _places(document)]
    for holder, key in random.sample(places, min(len(places), random.randint(1, 3))):
        holder[key] = random.choice(_VALUES)
    return "\n---\n".join(map(json.dumps, documents)) if places else sample


def mutated(samples, random):
    text = random.choice(samples)
    if random.random() < 0.4 and (changed := _restructured(text, random)) != text:
        return changed
    for _ in range(random.choice((1, 1, 2, 5))):
        text = random.choice((_spliced, _spliced, _renumbered))(text, samples, random)
    return text
