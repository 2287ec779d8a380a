"""How a blueprint's service of one client ends."""

from typing import Literal

Reason = Literal["returned", "over", "raised", "broke_rule", "timed_out", "left", "world_lost"]


class Ending(BaseException):
    """Not an `Exception`, so that no skill can swallow it by accident.

    returned, raised: the policy said so. over: success or the horizon. broke_rule: a cap, or garbage on
    the wire. left: the client's socket closed. world_lost: the world died or hung.
    """

    def __init__(self, reason: Reason, detail: str | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
