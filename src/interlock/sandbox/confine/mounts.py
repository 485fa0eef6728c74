"""The host's mount table."""

import os
import re

from interlock.sandbox.confine import linux

# Looking into one of these can hang.
_REMOTE = re.compile(r"nfs.*|cifs|smb.*|9p|afs|ceph|lustre|gpfs|beegfs|virtiofs|vboxsf|autofs|fuse.*")
# Nothing can listen on one of these, and overlays refuse several of them.
_SOCKETLESS = re.compile(r"vfat|msdos|exfat|iso9660|udf|squashfs|erofs|sysfs")


class Mounts:
    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._leads: dict[str, set[str]] = {}
        for line in linux.read("/proc/self/mountinfo").splitlines():
            fields = line.split(b" ")
            point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4]))
            self._kinds[point] = os.fsdecode(fields[fields.index(b"-") + 1])
            folder = point
            while folder != "/":
                folder = os.path.dirname(folder)
                self._leads.setdefault(folder, set()).add(point)

    def beneath(self, folder: str) -> set[str]:
        """The mount points strictly beneath a folder."""
        return self._leads.get(folder, set())

    def folders_above(self) -> list[str]:
        """Those that have mounts beneath them, apart from the kernel's own."""
        return [path for path in self._leads if not re.match("/(proc|sys|dev(?!/shm/))(/|$)", path)]

    def point(self, path: str) -> str:
        """Where the file system that holds `path` is mounted."""
        while path not in self._kinds and path != "/":
            path = os.path.dirname(path)
        return path

    def kind(self, path: str) -> str:
        return self._kinds.get(self.point(path), "unknown")

    def is_remote(self, path: str) -> bool:
        return bool(_REMOTE.fullmatch(self.kind(path)))

    def is_socketless(self, path: str) -> bool:
        return bool(_SOCKETLESS.fullmatch(self.kind(path))) and not self.beneath(path)
