"""Why a recording, or one value in it, cannot be read."""


class UnreadableMemory(ValueError):
    """The file is not a Memory2 recording, is damaged, or is in the middle of a write."""


class UnreadableData(ValueError):
    """One observation's data cannot be decoded. Its time, pose and tags, and the other streams, can."""
