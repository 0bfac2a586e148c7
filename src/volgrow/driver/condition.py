"""A volume's health, as the controller and the node both report it."""

from volgrow.core.sizes import format_size
from volgrow.csi import csi_pb2 as pb
from volgrow.driver.images import Image
from volgrow.driver.space import lost_bytes


def condition(image: Image, other_problem: str | None = None) -> pb.VolumeCondition:
    problems = [other_problem] if other_problem else []
    if lost := lost_bytes(image):
        problems.append(
            f"lost reservation: {format_size(lost)} of {image.path} is no longer reserved, so writes can fail if "
            "the host fills; it is reserved again at the next mount or growth for which the host has room"
        )
    return pb.VolumeCondition(abnormal=bool(problems), message="; ".join(problems) or "healthy")
