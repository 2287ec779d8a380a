"""The rules of `plugin check`. They run in the world's own Python, so they need only numpy and msgpack."""
