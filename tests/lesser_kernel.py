"""Runs a command as on a machine with less than this one: python lesser_kernel.py KIND COMMAND...

`landlock` is Docker's default profile, and `nothing` is gVisor. `container` has no privileges, and read-only
mounts that a user namespace locks, as NVIDIA's container runtime makes them.
"""

import ctypes
import os
import platform
import struct
import subprocess
import sys

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
DENIED = {"landlock": [UNSHARE], "nothing": [UNSHARE, 444]}
libc = ctypes.CDLL(None)


def deny(calls):
    """With a seccomp filter, which child processes inherit."""
    load_number, if_equal, give, no_such_call, allow = 0x20, 0x15, 0x06, 0x50000 | 38, 0x7FFF0000
    code = [(load_number, 0, 0, 0)]
    for call in calls:
        code += [(if_equal, 0, 1, call), (give, 0, 0, no_such_call)]
    program = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *each) for each in [*code, (give, 0, 0, allow)])
    )
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(code) + 1, ctypes.addressof(program))) == 0


def as_a_container(read_only):
    user, group = os.getuid(), os.getgid()
    if libc.unshare(0x10000000 | 0x20000):
        sys.exit(77)
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
            file.write(text)
    for path in read_only:
        subprocess.run(["mount", "--bind", "-o", "ro", path, path], check=True)
    assert libc.prctl(24, 21, 0, 0, 0) == 0  # drops the right to mount from whatever is run next


if __name__ == "__main__":
    kind, *command = sys.argv[1:]
    if kind == "container":
        as_a_container(["/dev/zero", os.environ["HF_HOME"]])
    elif kind in DENIED:
        deny(DENIED[kind])
    os.execv(command[0], command)
