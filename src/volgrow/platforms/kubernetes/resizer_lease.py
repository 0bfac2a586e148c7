"""The Lease by which a driver's resizers elect their leader."""

from volgrow.kube.resources import sanitize

RESIZER_LEASE_PREFIX = "external-resizer-"


def resizer_lease_name(driver: str) -> str:
    """external-resizer's own, so that the two programs exclude each other."""
    return RESIZER_LEASE_PREFIX + sanitize(driver)
