"""The sidecar with what a pod gives it: a service account's files, two variables, and the image's user."""

from pathlib import Path

import pytest

from tests.deploy.pods import project_credentials, start_in_pod
from tests.resizer.bed import NO_RETRY
from tests.support.admin_client import AdminClient, ApiError
from tests.support.waiting import wait_for
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root

# It may read anything, since the checkout and Python can be in root's home folder. A socket needs the right to write.
AS_THE_IMAGES_USER = (
    *("setpriv", "--reuid=65532", "--regid=65532", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


@pytest.fixture
def run_in_pod(bed, start, short_tmp):
    def run(*flags, user=()):
        command = (*user, "csi-resizer", f"--csi-address={bed.driver.socket}", *flags)
        return start_in_pod(start, short_tmp, bed.namespace.server, *command)

    return run


def token_bound_to(bed, secret):
    path = f"/api/v1/namespaces/{bed.namespace.name}/serviceaccounts/{bed.account.user.rpartition(':')[2]}/token"
    bound = {"apiVersion": "v1", "kind": "Secret", "name": secret["metadata"]["name"]}
    return bed.admin.request("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]


def is_rejected(server, token):
    try:
        AdminClient(server.port, server.ca_file, token).get("/api")
    except ApiError as error:
        return error.status == 401
    return False


def test_the_service_account_is_enough_and_work_goes_on_when_its_token_is_replaced(bed, run_in_pod, short_tmp):
    secret = bed.secret("ends-the-token")
    first = token_bound_to(bed, secret)
    project_credentials(short_tmp, bed.namespace, first)
    Path(bed.driver.socket).chmod(0o666)
    resizer = run_in_pod("--leader-election", *NO_RETRY, user=AS_THE_IMAGES_USER)
    claim = bed.finished(bed.claim("2Gi"), 2 * GIB)
    holder = bed.lease()["spec"]["holderIdentity"]  # in the namespace that the folder names

    project_credentials(short_tmp, bed.namespace, bed.account.token)
    bed.admin.delete(secret)
    wait_for(lambda: is_rejected(bed.namespace.server, first), "the server to reject the first token")
    renewed = bed.lease()["spec"]["renewTime"]
    bed.finished(bed.ask(claim, "3Gi"), 3 * GIB)
    wait_for(lambda: bed.lease()["spec"]["renewTime"] != renewed, "a renewal")
    assert bed.lease()["spec"]["holderIdentity"] == holder
    assert resizer.stop() == 0 and not bed.account.refusals()
    assert {line[0] for line in resizer.log().splitlines()} == {"I"}


def test_a_pod_without_a_token_ends_with_the_fix(run_in_pod):
    resizer = run_in_pod()
    assert resizer.process.wait(60) == 1
    assert "set automountServiceAccountToken: true" in resizer.log().splitlines()[-1]


def test_a_user_who_may_not_open_the_socket_is_told_once_which_user_to_be(bed, run_in_pod, short_tmp):
    project_credentials(short_tmp, bed.namespace, bed.account.token)
    Path(bed.driver.socket).chmod(0o755)
    resizer = run_in_pod(user=AS_THE_IMAGES_USER)
    assert resizer.process.wait(60) == 1
    [said] = [line for line in resizer.log().splitlines() if not line.startswith("I")]
    assert f"user 65532 may not open {bed.driver.socket}; set runAsUser: 0" in said
