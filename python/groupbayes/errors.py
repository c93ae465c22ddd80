"""What can go wrong. The messages are those of the command, so they call `prior_by` `--prior-by`."""


class Error(Exception):
    """The base of all the others."""


class UsageError(Error, ValueError):
    """The keywords are out of range or contradict each other."""


class DataError(Error, ValueError):
    """The data cannot give a result: a missing column, a damaged file, an overflow."""


class StorageError(Error, OSError):
    """A file or object could not be read or written, or changed while it was in use."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file or object does not exist."""


class StateError(Error):
    """A state file cannot take this input."""


class DeviceError(Error, RuntimeError):
    """The GPU that was asked for is missing or has failed."""
