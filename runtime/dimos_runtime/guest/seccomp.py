"""The system calls that a confined process may make. Any other fails with EPERM."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import tempfile
import termios
from typing import Any

_ALLOWED = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile copy_file_range
    close close_range dup dup2 dup3 pipe pipe2 fsync fdatasync ftruncate fadvise64 flock
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask creat mkdir mkdirat rmdir unlink unlinkat
    rename renameat renameat2 symlink symlinkat
    brk mmap munmap mremap mprotect madvise msync mincore mbind get_mempolicy membarrier
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime
    recvfrom recvmsg sendto accept accept4 shutdown getsockname getpeername getsockopt
    futex futex_waitv set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity
    sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu getpriority
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack
    pause alarm setitimer getitimer timer_create timer_settime timer_gettime timer_delete restart_syscall
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times getrusage getrlimit setrlimit
    getpid gettid getppid getpgrp getuid geteuid getgid getegid getgroups getresuid getresgid
    uname sysinfo getrandom wait4 waitid exit exit_group
""".split()  # noqa: SIM905
_WITH_PROCESSES = ("fork", "vfork", "execve")
_FCNTLS = ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL", "SETFL", "GETLK", "SETLK", "SETLKW")
_IOCTLS = ("TCGETS", "TIOCGWINSZ", "FIONBIO", "FIONREAD", "FIOCLEX", "FIONCLEX")

_CLONE_THREAD, _CLONE_PARENT, _CLONE_NAMESPACES = 0x10000, 0x8000, 0x7E020000
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_SOCKET_KIND = 0xF
_SET_MODE_FILTER, _ALL_THREADS = 1, 1
# No process has this id. It stands for "this process" until the filter is loaded.
_SELF = 0x7EA5_1DE5

_libc = ctypes.CDLL(None, use_errno=True)


class SyscallFilter:
    """Compiled once in a template, and loaded by each child."""

    def __init__(self, processes: bool = False) -> None:
        """With `processes`, it may start programs, which inherit the filter and stay in its process group."""
        import pyseccomp

        rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
        for name, *conditions in _allowed(pyseccomp, processes):
            if pyseccomp.resolve_syscall(pyseccomp.system_arch(), name) >= 0:
                rules.add_rule(pyseccomp.ALLOW, name, *conditions)
        # Its flags lie in memory, where a filter cannot read them. The C library falls back on `clone`.
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
        with tempfile.TemporaryFile() as file:
            rules.export_bpf(file)
            file.seek(0)
            self._program = file.read()
        self._seccomp = pyseccomp.resolve_syscall(pyseccomp.system_arch(), "seccomp")

    def load(self) -> None:
        """Filter every thread of this process, for good."""
        program = self._program.replace(struct.pack("=I", _SELF), struct.pack("=I", os.getpid()))
        buffer = ctypes.create_string_buffer(program, len(program))
        header = struct.pack("@HP", len(program) // 8, ctypes.addressof(buffer))
        if _libc.syscall(self._seccomp, _SET_MODE_FILTER, _ALL_THREADS, header) != 0:
            raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def _allowed(library: Any, processes: bool) -> list[tuple[Any, ...]]:
    def equal(index: int, value: int) -> Any:
        return library.Arg(index, library.EQ, value)

    def masked(index: int, mask: int, value: int) -> Any:
        return library.Arg(index, library.MASKED_EQ, mask, value)

    rules: list[tuple[Any, ...]] = [(name,) for name in _ALLOWED]
    # Before its third version, Landlock lets a read-only open truncate a file.
    for name, flags in (("open", 1), ("openat", 2)):
        rules.append((name, masked(flags, os.O_TRUNC, 0)))
        rules += [(name, masked(flags, os.O_ACCMODE, mode)) for mode in (os.O_WRONLY, os.O_RDWR)]
    rules += [("fcntl", equal(1, getattr(fcntl, f"F_{name}"))) for name in _FCNTLS]
    rules += [("ioctl", equal(1, getattr(termios, name))) for name in _IOCTLS]
    rules += [("prctl", equal(0, option)) for option in (_PR_SET_NAME, _PR_GET_NAME)]
    rules += [(name, equal(0, _SELF)) for name in ("kill", "tgkill")]
    rules.append(("prlimit64", equal(0, 0)))
    # asyncio wakes itself through a connected pair. A datagram pair could be pointed at other sockets.
    rules.append(("socketpair", equal(0, socket.AF_UNIX), masked(1, _SOCKET_KIND, socket.SOCK_STREAM)))
    if processes:
        rules += [(name,) for name in _WITH_PROCESSES]
        rules.append(("clone", masked(0, _CLONE_NAMESPACES | _CLONE_PARENT, 0)))
    else:
        rules.append(("clone", masked(0, _CLONE_NAMESPACES | _CLONE_THREAD, _CLONE_THREAD)))
    return rules
