"""What convert() needs to know of mmdet."""

from .._versions import Releases

RELEASES = Releases("mmdet", ("3.0", "3.1", "3.2", "3.3"))
check_version = RELEASES.check


def subclasses() -> list[type]:
    return RELEASES.subclasses("mmdet.models", f"{__package__}.models")
