"""Extended attributes, on Linux. Without its ACL, a restored file could be open to more people."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_KEPT = ("user.", "system.posix_acl_")
"""Other attributes, such as security labels, are left for the system to set."""


def read(path: Path) -> dict[str, str] | None:
    """The values are in hex. None if they cannot be read."""
    if sys.platform == "linux":
        with suppress(OSError):
            names = (e for e in os.listxattr(path, follow_symlinks=False) if e.startswith(_KEPT))
            return {name: os.getxattr(path, name, follow_symlinks=False).hex() for name in names}
    return None


def restore(path: Path, saved: Mapping[str, str]) -> None:
    """Set exactly these. A new file may inherit an ACL from its folder that the old one lacked."""
    if sys.platform == "linux" and (now := read(path)) is not None:
        for name in now.keys() - saved.keys():
            os.removexattr(path, name, follow_symlinks=False)
        # An ACL comes last, since it may take away the right to write the others.
        for name, value in sorted(saved.items(), reverse=True):
            with suppress(OSError):  # The folder may have moved to a file system that has none.
                os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
