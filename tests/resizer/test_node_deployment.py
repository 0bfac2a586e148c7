"""One resizer on each node."""

import re

import msgspec
import pytest

from tests.resizer.bed import QUICK_RETRY, STOCK_RULES, fetch, handle
from tests.support import api_proxy
from tests.support.manifests import manifest, node_affinity, rule
from tests.support.programs import free_port
from tests.support.scripted_driver import failing
from tests.support.waiting import wait_for
from volgrow.core.failures import Code
from volgrow.core.sizes import GIB
from volgrow.resizer.node_volumes import OwnNode, PlacedPv

HERE = {"NODE_NAME": "here"}


def term(*expressions, field="matchExpressions"):
    """From words: `term("zone In a b", "disk Exists")`."""
    split = map(str.split, expressions)
    return {field: [{"key": key, "operator": operator, "values": values} for key, operator, *values in split]}


def selecting(*terms):
    return {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": list(terms)}}}}


def on(node):
    return {"spec": {"nodeAffinity": node_affinity([node])}}


@pytest.mark.parametrize(
    ("terms", "owned"),
    [
        ([term("zone In a b")], True),
        ([term("zone In b")], False),
        ([term("zone In b"), term("zone Exists")], True),
        ([term("zone In a", "rack In 8")], False),
        ([term("zone NotIn b", "disk NotIn ssd", "disk DoesNotExist")], True),
        ([term("zone NotIn a"), term("zone DoesNotExist"), term("disk Exists")], False),
        ([term("rack Gt 6", "rack Lt 8")], True),
        ([term("rack Gt 7"), term("zone Lt 1"), term("disk Lt 1"), term("rack Gt"), term("rack Near 7")], False),
        ([term("kubernetes.io/hostname In here")], True),
        ([term("metadata.name In here", field="matchFields")], True),
        ([term("zone In a") | term("metadata.name In there", field="matchFields")], False),
        ([{}], False),
        ([], False),
    ],
)
def test_a_volume_is_owned_if_every_expression_of_some_term_matches(terms, owned):
    node = OwnNode("here", {"zone": "a", "rack": "7"})
    assert node.owns(msgspec.convert(selecting(*terms), PlacedPv)) == owned


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [((), {"NODE_NAME": ""}, "needs the variable NODE_NAME"), (("--leader-election",), HERE, "--leader-election")],
)
@pytest.mark.slow
def test_it_refuses_to_start_without_a_node_or_with_a_lease(volgrow, flags, env, cause):
    assert cause in volgrow("resizer", "--node-deployment", *flags, env=env, expect=1).stderr.splitlines()[-1]


@pytest.mark.root
def test_it_caches_and_touches_only_its_own_nodes_volumes_under_the_stock_role(bed):
    bed.driver.topology = {"example.com/node": "disk-host-1"}
    mine = bed.claim("2Gi", "mine", volume=selecting(term("example.com/node In disk-host-1")))
    others = [bed.claim("2Gi", "theirs", volume=on("there")), bed.claim("2Gi", "homeless")]
    resizer = bed.run_until_working("--node-deployment", env=HERE)
    bed.finished(mine, 2 * GIB)

    assert "claims=1 volumes=1" in resizer.log()
    bed.admin.patch(bed.volume(others[1]), {"metadata": {"labels": {"edited": "yes"}}})
    bed.finished(bed.claim("2Gi", "later", volume=on("here")), 2 * GIB)
    assert resizer.log().count(handle(others[1])) == 1
    for other in others:
        assert bed.admin.get(other) == other and not bed.asked(other) and not bed.reasons(other)
    assert bed.account.refusals() == set()


@pytest.mark.root
def test_a_claim_that_passed_by_before_its_volume_is_fetched_and_goes_with_that_volume(bed, proxy):
    port = free_port()
    marker = bed.claim(name="marker", volume=on("here"))
    bed.run_until_working("--node-deployment", f"--http-endpoint=:{port}", *QUICK_RETRY, env=HERE, proxy=proxy)
    proxy.inject(api_proxy.answer(500, "InternalError"), verb="get", resource="persistentvolumeclaims")
    with proxy.lag("persistentvolumes"):
        claim = bed.claim("2Gi", volume=on("here"))
        bed.finished(bed.ask(marker, "2Gi"), 2 * GIB)
    bed.finished(claim, 2 * GIB)

    bed.admin.delete(bed.volume(claim))
    wait_for(lambda: re.search(r'state="ready"} 1\b', fetch(port, "/metrics")[1]), "only the marker to be left")


@pytest.mark.root
def test_the_nodes_own_labels_count_if_it_may_be_read(bed):
    name = bed.namespace.name
    bed.namespace.create(manifest("v1", "Node", name, metadata={"labels": {"kubernetes.io/hostname": "short"}}))
    claim = bed.claim("2Gi", volume=on("short"))
    account = bed.namespace.account([rule("nodes", "get"), *STOCK_RULES])
    bed.run("--node-deployment", env={"NODE_NAME": name}, account=account)
    bed.finished(claim, 2 * GIB)


@pytest.mark.root
def test_a_socket_without_the_node_service_is_named_as_the_cause(bed):
    bed.driver.scripts["NodeGetInfo"] = failing(Code.UNIMPLEMENTED)
    resizer = bed.run("--node-deployment", env=HERE)
    assert resizer.process.wait(60) == 1 and "needs the driver's node service" in resizer.log().splitlines()[-1]
