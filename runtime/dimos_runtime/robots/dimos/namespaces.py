"""A network, a process table and shared memory of an episode's own, so that its bus is private."""

import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from dimos_runtime.process.lifetime import die_with_parent

_SHARED_MEMORY = Path("/dev/shm")

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_MS_NO_SUID_DEV, _MS_NOEXEC, _MS_BIND, _MS_REC, _MS_PRIVATE = 6, 8, 1 << 12, 1 << 14, 1 << 18
_SIOCADDRT, _SIOCSIFFLAGS = 0x890B, 0x8914
_IFF_UP, _IFF_MULTICAST, _RTF_UP = 1, 0x1000, 1

_libc = ctypes.CDLL(None, use_errno=True)


def enter_namespaces(descriptors: Sequence[int] = (), keep: Path | None = None) -> None:
    """Returns in a child that is process 1. When it ends, the kernel kills all that it started.

    The caller has one thread. It gives up `descriptors`, waits for the child and exits as the child does.
    The folder `keep` stays visible even if it lies in shared memory.
    """
    parent = os.getppid()
    _unshare()
    die_with_parent(parent)
    orphaned, alive = os.pipe()
    if child := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 0xFF)
    os.close(alive)
    # A parent outside the namespace has the id 0, dead or alive, so the pipe tells which it is.
    die_with_parent(0)
    if select.select([orphaned], [], [], 0)[0]:
        os._exit(1)
    os.close(orphaned)
    _mount_own(keep)
    _raise_loopback()


def namespace_problem() -> str | None:
    """Why this process cannot have such namespaces."""
    if sys.platform != "linux":
        return "only Linux has namespaces"
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            enter_namespaces()
        except OSError as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as answer:
        return answer.read() or None


def _unshare() -> None:
    wanted = _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS | _NEW_NETWORK
    with contextlib.suppress(PermissionError):
        return _check("unshare", _libc.unshare(wanted))
    user, group = os.geteuid(), os.getegid()
    _check("unshare", _libc.unshare(wanted | _NEW_USERS))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _mount_own(keep: Path | None) -> None:
    _mount("none", "/", "", _MS_REC | _MS_PRIVATE)
    _mount("proc", "/proc", "proc", _MS_NO_SUID_DEV | _MS_NOEXEC)
    covered = os.open(keep, os.O_PATH) if keep and keep.is_relative_to(_SHARED_MEMORY.resolve()) else None
    # DimOS names a shared-memory transport after its topic, so two episodes would meet in the host's.
    _mount("tmpfs", str(_SHARED_MEMORY), "tmpfs", _MS_NO_SUID_DEV)
    if keep and covered is not None:
        keep.mkdir(parents=True)
        _mount(f"/proc/self/fd/{covered}", str(keep), "", _MS_BIND)
        os.close(covered)


def _mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(f"mount {target}", _libc.mount(*names, ctypes.c_ulong(flags), None))


def _raise_loopback() -> None:
    """With multicast routed over it: Zenoh finds its peers that way, and LCM sends everything that way."""

    def address(text: str) -> bytes:
        return struct.pack("HH4s8x", socket.AF_INET, 0, socket.inet_aton(text))

    device = ctypes.create_string_buffer(b"lo")
    ends = map(address, ("224.0.0.0", "0.0.0.0", "240.0.0.0"))
    route = struct.pack(
        "L16s16s16sHhLPhPLLH0L", 0, *ends, _RTF_UP, 0, 0, 0, 0, ctypes.addressof(device), 0, 0, 0
    )
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP | _IFF_MULTICAST))
        fcntl.ioctl(control, _SIOCADDRT, route)


def _check(what: str, result: int) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
