"""What convert() needs to know of detectron2."""

from .._versions import Releases

RELEASES = Releases("detectron2", ("0.6",))
check_version = RELEASES.check


def subclasses() -> list[type]:
    return RELEASES.subclasses("detectron2.modeling", f"{__package__}.models")
