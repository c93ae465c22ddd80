"""The `groupbayes` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only set a flag that nobody reads until the run is over.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Without a display, Mesa's device-selection layer prints errors that mean nothing here.
    os.environ["NODEVICE_SELECT"] = "1"
    return _native.command(["groupbayes", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
