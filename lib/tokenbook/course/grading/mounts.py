"""Do what bubblewrap would with the options of sandbox.py, in the namespaces that `unshare` made.

This runs as a script, before any of Tokenbook is imported, and needs Linux 5.12.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

# From the kernel's headers.
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC = 2, 4, 8, 0x1000, 0x4000
SYS_MOUNT_SETATTR, MOUNT_ATTR_RDONLY, AT_FDCWD, AT_RECURSIVE, MNT_DETACH = 442, 1, -100, 0x8000, 2
PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS, SIOCSIFFLAGS, IFF_UP = 24, 38, 0x8914, 1

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
ROOT = "/tmp"  # the new root is built over this folder


def call(function: str, *arguments: str | bytes | int) -> None:
    """Call the C library, and raise if that fails."""
    values = [os.fsencode(a) if not isinstance(a, int) else ctypes.c_long(a) for a in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*values):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(arguments))


def mount(kind: str, place: str, flags: int = MS_NOSUID | MS_NODEV, options: str = "") -> None:
    """A new file system, at `place` in the new root."""
    Path(ROOT + place).mkdir(parents=True, exist_ok=True)
    call("mount", kind, ROOT + place, kind, flags, options)


def make_read_only(place: str, flags: int = 0) -> None:
    """This holds for the superuser too."""
    change = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, ROOT + place, flags, change, len(change))


def show(descriptor: int, place: str) -> None:
    """An open file or folder, read-only, at `place` in the new root."""
    source, target = Path(f"/proc/self/fd/{descriptor}"), Path(ROOT + place)
    (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.touch()
    call("mount", str(source), str(target), 0, MS_BIND | MS_REC, 0)
    make_read_only(place, AT_RECURSIVE)


def main(arguments: list[str]) -> None:
    """Build the new root, enter it, give up every privilege, and become the command."""
    options, command = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    sources = [options[i + 1] for i, option in enumerate(options) if option == "--ro-bind"]
    opened = {path: os.open(path, os.O_PATH) for path in sources}  # before ROOT covers any
    mount("tmpfs", "/")
    words, size, start = iter(options), "", "/"
    for option, value in zip(words, words, strict=True):
        match option:
            case "--ro-bind":
                show(opened[value], next(words))
            case "--symlink":
                link = Path(ROOT + next(words))
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(value)
            case "--size":
                size = f"size={value}"
            case "--tmpfs":
                mount("tmpfs", value, options=size)
                size = ""
            case "--proc":
                mount("proc", value, MS_NOSUID | MS_NODEV | MS_NOEXEC)
            case "--dev":
                mount("tmpfs", "/dev", options="mode=755")  # a sticky one refuses "> /dev/null"
                for device in DEVICES:
                    show(os.open(device, os.O_PATH), device)
                mount("devpts", "/dev/pts", MS_NOSUID, "newinstance,ptmxmode=0666")
                Path(f"{ROOT}/dev/ptmx").symlink_to("pts/ptmx")  # IPython's `!` needs a terminal
                Path(f"{ROOT}/dev/fd").symlink_to("/proc/self/fd")
            case "--remount-ro":
                make_read_only(value)
            case "--chdir":
                start = value
            case _:
                raise ValueError(f"Unknown option {option}")
    with socket.socket() as control:  # nbval talks to its kernel over this namespace's own loopback
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    capabilities = int(Path("/proc/sys/kernel/cap_last_cap").read_bytes()) + 1
    os.chdir(ROOT)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.chdir(start)
    for capability in range(capabilities):
        call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
