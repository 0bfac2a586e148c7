"""Corrupting a ConfigMap's data, one field at a time."""

import copy
import json

_GONE = object()
_WRONG = (
    _GONE,
    None,
    True,
    -1,
    0,
    10**400,
    1.5,
    "",
    "x" * 5000,
    "\x1b[2J\n  kubectl delete pvc x",
    "../x",
    [],
    [None],
    {},
)


def _paths(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from _paths(child, (*path, key))


def corruptions(data, random, *, each=1, skipping=None):
    """Yields a name and the data: every key cut short, too deep or gone, and every field wrong in `each` ways."""
    for key, text in data.items():
        yield key, data | {key: text[: len(text) // 2]}
        yield key, data | {key: "[" * 100_000}
        yield key, {name: value for name, value in data.items() if name != key}
        sound = {"": json.loads(text)}
        for path in list(_paths(sound))[1:]:
            for wrong in random.sample(_WRONG, each) if skipping not in path[:-1] else ():
                parent = changed = copy.deepcopy(sound)
                for step in path[:-1]:
                    parent = parent[step]
                if wrong is _GONE:
                    del parent[path[-1]]
                else:
                    parent[path[-1]] = wrong
                if json.dumps(changed) != json.dumps(sound):
                    yield key + ".".join(map(str, path)), data | {key: json.dumps(changed.get(""))}
