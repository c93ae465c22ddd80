"""Run a command, print its wall seconds and peak resident bytes, and exit with its status.

A child's peak memory starts at that of the process that spawned it, and the comparison holds gigabytes. This
go-between imports next to nothing, which brings that floor down to about 10 MB.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    sys.exit(os.waitstatus_to_exitcode(status))
