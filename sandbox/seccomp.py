"""The sandbox's floor: no sockets, no reach into other processes, no leaving the process group."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct

from validator.sandbox.syscalls import libc

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column in the tables, audit architecture
_REFUSED = {
    "socket": (41, 198),
    "connect": (42, 203),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "tkill": (200, 130),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "open_by_handle_at": (304, 265),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "reboot": (169, 142),
    "swapon": (167, 224),
    "add_key": (248, 217),
    "keyctl": (250, 219),
    "shmget": (29, 194),
    "setrlimit": (160, 164),
    "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "pidfd_getfd": (438, 438),
    "mount_setattr": (442, 442),
}
# Landlock does not cover a file's mode, owner or times. Linkers and copies set them, so these pretend to work.
_IGNORED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "utimensat": (280, 88),
}
_ONLY_AT_SELF = {"kill": (62, 129), "tgkill": (234, 131), "prlimit64": (302, 261)}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_X32_CALLS = 0x40000000
_SECCOMP = (317, 277)
_SET_MODE_FILTER, _ON_ALL_THREADS = 1, 1


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value & 0xFFFFFFFF)


def install() -> None:
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"no seccomp filter for {platform.machine()}")
    column, architecture = _MACHINES[platform.machine()]
    refuse = _op(_RETURN, _ERRNO | errno.EPERM)
    program = [_op(_LOAD, _ARCHITECTURE), _op(_IF_EQUAL, architecture, 1), refuse]
    program += [_op(_LOAD, _NUMBER), _op(_IF_AT_LEAST, _X32_CALLS, 0, 1), refuse]
    for table, action in ((_REFUSED, refuse), (_IGNORED, _op(_RETURN, _ERRNO))):
        for numbers in table.values():
            if (number := numbers[column]) is not None:
                program += [_op(_IF_EQUAL, number, 0, 1), action]
    for numbers in _ONLY_AT_SELF.values():
        targets = [_op(_IF_EQUAL, pid, 3 - n) for n, pid in enumerate((0, os.getpid(), -os.getpid()))]
        program += [_op(_IF_EQUAL, numbers[column], 0, 6), _op(_LOAD, _FIRST_ARGUMENT), *targets, refuse]
        program.append(_op(_RETURN, _ALLOW))
    program.append(_op(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    if libc("syscall", _SECCOMP[column], _SET_MODE_FILTER, _ON_ALL_THREADS, described):
        raise OSError(errno.EPERM, "a thread has a seccomp filter of its own")
