"""A volume's size and health, as the controller and the node both report them."""

from volgrow.core.sizes import format_size
from volgrow.csi import csi_pb2 as pb
from volgrow.driver import filesystems
from volgrow.driver.images import Image
from volgrow.driver.space import lost_bytes
from volgrow.linux.errors import CallFailed


def described(image: Image) -> pb.Volume:
    """Damage beside the image is for the condition to report, and must not hide the volume."""
    try:
        return pb.Volume(volume_id=image.id, capacity_bytes=image.size_bytes())
    except CallFailed:
        return pb.Volume(volume_id=image.id, capacity_bytes=image.path.stat().st_size)


def _problem(image: Image) -> str | None:
    if image.recipe().filesystem and (problem := filesystems.cut_short(image)):
        return problem
    if lost := lost_bytes(image):
        return (
            f"lost reservation: {format_size(lost)} of {image.path} is no longer reserved, so writes can fail if "
            "the host fills; it is reserved again at the next mount or growth for which the host has room"
        )
    return None


def condition(image: Image, other_problem: str | None = None) -> pb.VolumeCondition:
    try:
        problem = _problem(image)
    except CallFailed as damage:
        problem = str(damage)
    except OSError as error:
        problem = f"cannot read {image.path}: {error.strerror}"
    problems = [each for each in (other_problem, problem) if each]
    return pb.VolumeCondition(abnormal=bool(problems), message="; ".join(problems) or "healthy")
