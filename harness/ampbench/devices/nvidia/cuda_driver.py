"""A script that prints, as JSON, the cards that the CUDA driver offers, in CUDA's own order.

NVML numbers cards differently and ignores CUDA_VISIBLE_DEVICES, so only CUDA can say what `cuda:0`
is. This runs in a child process because a sick driver can hang or crash its caller.
"""

import ctypes
import json
import uuid
from typing import Any

INTEGRATED, COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 18, 75, 76


class DriverError(Exception):
    pass


def call(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise DriverError(status)


def read_int(function: Any, *arguments: Any) -> int:
    value = ctypes.c_int()
    call(function, ctypes.byref(value), *arguments)
    return value.value


def read_uuid(function: Any, card: int) -> uuid.UUID:
    buffer = ctypes.create_string_buffer(16)
    call(function, buffer, card)
    return uuid.UUID(bytes=buffer.raw)


def card_uuid(cuda: ctypes.CDLL, card: int) -> str | None:
    if not hasattr(cuda, "cuDeviceGetUuid"):  # before CUDA 9.2
        return None
    # The two differ only on a MIG instance. Drivers before CUDA 11.4 lack the second.
    whole = read_uuid(cuda.cuDeviceGetUuid, card)
    instance = read_uuid(getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid), card)
    return f"GPU-{whole}" if instance == whole else f"MIG-{instance}"


def describe_card(cuda: ctypes.CDLL, ordinal: int) -> dict[str, Any]:
    card = read_int(cuda.cuDeviceGet, ordinal)
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    call(cuda.cuDeviceGetName, name, len(name), card)
    call(cuda.cuDeviceTotalMem_v2, ctypes.byref(memory), card)
    return {
        "name": name.value.decode(),
        "uuid": card_uuid(cuda, card),
        "memory_bytes": memory.value,
        "integrated": bool(read_int(cuda.cuDeviceGetAttribute, INTEGRATED, card)),
        "capability": [
            read_int(cuda.cuDeviceGetAttribute, attribute, card)
            for attribute in (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR)
        ],
    }


def describe_driver() -> dict[str, Any]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"error": "no-library"}
    try:
        call(cuda.cuInit, 0)
        return {
            "cuda_version": read_int(cuda.cuDriverGetVersion),
            "cards": [describe_card(cuda, ordinal) for ordinal in range(read_int(cuda.cuDeviceGetCount))],
        }
    except DriverError as error:
        return {"error": error.args[0]}


if __name__ == "__main__":
    print(json.dumps(describe_driver()))
