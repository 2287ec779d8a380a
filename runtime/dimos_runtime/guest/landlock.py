"""The files that a confined process may open. Linux's Landlock, through its three system calls."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_REG, _MAKE_SOCK = 1 << 4, 1 << 5, 1 << 7, 1 << 8, 1 << 9
_MAKE_SYM, _REFER, _TRUNCATE = 1 << 12, 1 << 13, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}
_ALL_RIGHTS = 16
_SCOPED_FROM_ABI = 6
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

LIST = _READ_DIR
READ = _READ_FILE | _READ_DIR
RUN = READ | _EXECUTE
WRITE = (
    READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _MAKE_SYM | _REFER | _TRUNCATE
)
BIND = _MAKE_SOCK

_libc = ctypes.CDLL(None, use_errno=True)


def abi() -> int:
    """The kernel's version of Landlock, or 0 without it."""
    if sys.platform != "linux":
        return 0
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)))


def restrict(rules: Iterable[tuple[str, int]], version: int) -> None:
    """From now on, this thread and those that it starts have only these rights beneath these paths."""
    handled = (1 << _RIGHTS_BY_ABI.get(version, _ALL_RIGHTS)) - 1
    attributes = struct.pack("=Q", handled)
    if version >= _SCOPED_FROM_ABI:
        attributes += struct.pack("=QQ", 0, _SCOPE_SOCKETS_AND_SIGNALS)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    for path, rights in rules:
        try:
            target = os.open(path, os.O_PATH)
        except OSError:  # What is absent or out of reach needs no rule.
            continue
        granted = rights & handled & (handled if stat.S_ISDIR(os.fstat(target).st_mode) else _OF_FILES)
        if granted:
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, target), 0))
        os.close(target)
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
