"""What Windows knows and Python does not ask it. Import it on Windows only."""

import ctypes
import msvcrt
import os
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_ulong, c_void_p, create_string_buffer

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_THIS_PROCESS = c_void_p(-1)
_UNIX_EPOCH = 116_444_736_000_000_000  # in units of 100 ns since 1601


def _check(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def physical_memory() -> int:
    """In bytes."""
    status = create_string_buffer(struct.pack("I", 64), 64)  # MEMORYSTATUSEX starts with its size
    _check(_kernel.GlobalMemoryStatusEx(status))
    return int(struct.unpack_from("Q", status, 8)[0])


def peak_memory() -> int:
    """The most that this process has had resident, in bytes."""
    layout = struct.Struct("2I8N")  # PROCESS_MEMORY_COUNTERS
    counters = create_string_buffer(layout.size)
    _check(_kernel.K32GetProcessMemoryInfo(_THIS_PROCESS, counters, layout.size))
    return int(layout.unpack(counters)[2])


def physical_cores() -> int:
    """Those that the process's affinity mask leaves it."""
    own, every = c_size_t(), c_size_t()
    _check(_kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(every)))
    size, of_cores = c_ulong(), 0  # RelationProcessorCore
    _kernel.GetLogicalProcessorInformationEx(of_cores, None, byref(size))
    records = create_string_buffer(size.value)
    _check(_kernel.GetLogicalProcessorInformationEx(of_cores, records, byref(size)))
    cores = list(_cores(records.raw))
    if own.value == every.value:
        return len(cores)
    # A mask confines a process to one group of up to 64 threads, and groups are built alike.
    return sum(1 for threads, group in cores if group == 0 and threads & own.value)


def _cores(records: bytes) -> Iterator[tuple[int, int]]:
    """The mask of threads and the group in each SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX."""
    start = 0
    while start < len(records):
        size, threads, group = struct.unpack_from("4xI24xNH", records, start)
        yield threads, group
        start += size


def change_time(path: str | os.PathLike[str]) -> int:
    """What POSIX calls `st_ctime_ns`; on Windows that is the time of creation.

    FAT keeps no such time, and gives that of the last write.
    """
    layout, basic_info = struct.Struct("5q"), 0  # FILE_BASIC_INFO
    times = create_string_buffer(layout.size)
    with open(path, "rb", buffering=0) as file:
        handle = c_void_p(msvcrt.get_osfhandle(file.fileno()))
        _check(_kernel.GetFileInformationByHandleEx(handle, basic_info, times, layout.size))
    _, _, written, changed, _ = layout.unpack(times)
    return int((changed or written) - _UNIX_EPOCH) * 100
