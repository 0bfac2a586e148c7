"""Copies of stored objects, written straight to etcd: the API server would take many minutes over 100,000."""

import base64
import json
import urllib.request
import uuid

_IN_ONE_TRANSACTION = 120  # etcd takes 128 at most.


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def store_copies(server, originals, name, new_names):
    """Each set of copies has a new name wherever the originals have `name`, and new UIDs that match as before.

    The API server must be stopped, since its watches expect one object in each revision.
    """
    templates = {}
    for original in originals:
        metadata = {key: value for key, value in original["metadata"].items() if key != "resourceVersion"}
        path = "/".join(filter(None, (f"{original['kind'].lower()}s", metadata.get("namespace"), metadata["name"])))
        templates[f"/registry/{path}"] = json.dumps(original | {"metadata": metadata}, separators=(",", ":"))

    def puts(new_name):
        changes = {name: new_name} | {each["metadata"]["uid"]: str(uuid.uuid4()) for each in originals}
        for key, text in templates.items():
            for old, new in changes.items():
                text = text.replace(old, new)
            yield {"requestPut": {"key": _encoded(key.replace(name, new_name)), "value": _encoded(text)}}

    step = _IN_ONE_TRANSACTION // len(originals)
    for first in range(0, len(new_names), step):
        body = {"success": [put for new_name in new_names[first : first + step] for put in puts(new_name)]}
        urllib.request.urlopen(f"{server.etcd_url}/v3/kv/txn", json.dumps(body).encode(), timeout=60).close()
