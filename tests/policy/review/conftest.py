from tests.support.runs import copied, explored  # noqa: F401
