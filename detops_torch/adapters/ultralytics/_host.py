"""What convert() needs to know of ultralytics."""

from .._versions import Releases

RELEASES = Releases("ultralytics", ("8.4",))
check_version = RELEASES.check


def subclasses() -> list[type]:
    return RELEASES.subclasses("ultralytics.nn.modules", f"{__package__}.models")
