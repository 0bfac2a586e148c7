"""A small blocking JSON client for the API server. It shares no code with the client under test."""

import http.client
import json
import ssl
import threading

# The kinds whose plural is not the kind in lower case with "s" or "es" after it.
_PLURALS = {
    "Endpoints": "endpoints",
    "GitRepository": "gitrepositories",
    "NetworkPolicy": "networkpolicies",
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies",
}


class ApiError(Exception):
    def __init__(self, method, path, status, body):
        super().__init__(f"{method} {path}: {status} {body}")
        self.status = status


def collection_path(api_version, kind, namespace=None):
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    plural = _PLURALS.get(kind) or kind.lower() + ("es" if kind.endswith("s") else "s")
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def path_of(target):
    """The URL path of an object. A path is returned as it is."""
    if isinstance(target, str):
        return target
    metadata = target["metadata"]
    return f"{collection_path(target['apiVersion'], target['kind'], metadata.get('namespace'))}/{metadata['name']}"


class AdminClient:
    """Objects are dicts. Wherever a `target` is wanted, give an object or its URL path. Safe to use from threads."""

    def __init__(self, port, ca_file, token):
        self._port = port
        self._tls = ssl.create_default_context(cafile=ca_file)
        self._token = token
        self._local = threading.local()

    def request(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type, "User-Agent": "test-admin"}
        request = (method, path, None if body is None else json.dumps(body), headers)
        try:
            response, text = self._exchange(*request)
        except (ConnectionError, ssl.SSLError):  # The kept connection did not survive a restart of the server.
            response, text = self._exchange(*request)
        if response.status >= 400:
            raise ApiError(method, path, response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def _exchange(self, *request):
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection("127.0.0.1", self._port, timeout=90, context=self._tls)
        connection = self._local.connection
        try:
            connection.request(*request)
            response = connection.getresponse()
            return response, response.read().decode()
        except BaseException:
            connection.close()
            raise

    def get(self, target):
        return self.request("GET", path_of(target))

    def find(self, target):
        """The object, or None if it does not exist."""
        try:
            return self.get(target)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(self, path):
        listing = self.get(path)
        identity = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        return [identity | item for item in listing["items"]]

    def create(self, manifest):
        path = collection_path(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))
        return self.request("POST", f"{path}?fieldValidation=Strict", manifest)

    def replace(self, manifest):
        return self.request("PUT", path_of(manifest), manifest)

    def patch(self, target, changes):
        """A JSON merge patch: None removes a key, and a list is replaced whole."""
        return self.request("PATCH", path_of(target), changes, "application/merge-patch+json")

    def patch_status(self, target, status):
        return self.patch(f"{path_of(target)}/status", {"status": status})

    def delete(self, target):
        """Remove an object at once, finalizers or not. One that is already gone is fine."""
        try:
            left = self.request("DELETE", f"{path_of(target)}?gracePeriodSeconds=0")
            if left.get("metadata", {}).get("finalizers"):
                self.patch(target, {"metadata": {"finalizers": None}})
        except ApiError as error:
            if error.status != 404:
                raise
