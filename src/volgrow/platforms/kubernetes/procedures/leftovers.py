"""What a procedure may leave in the way of a PVC's pods, found by name and so without its record."""

from volgrow.kube.client import ApiClient
from volgrow.kube.errors import ApiError
from volgrow.platforms.kubernetes.procedures.holds import FinalizerHold
from volgrow.platforms.kubernetes.procedures.policy_hold import PolicyHold


async def has_policy(client: ApiClient, namespace: str, pvc_name: str) -> bool:
    """False also if we may not look, as with the `edit` role."""
    try:
        return not await PolicyHold(client, namespace, pvc_name).is_released()
    except ApiError as error:
        if error.missing_permission:
            return False
        raise


async def release_holds(client: ApiClient, namespace: str, pvc_name: str, *, must_have_policy: bool = False) -> None:
    """Both kinds, since a record may have been altered. With `must_have_policy`, lacking the right is an error."""
    await FinalizerHold(client, namespace, pvc_name).release()
    policy = PolicyHold(client, namespace, pvc_name)
    if not await policy.is_released() if must_have_policy else await has_policy(client, namespace, pvc_name):
        await policy.release()
