"""Values to and from the blobs of a stream, by DimOS's codec names."""

from typing import Any

from dimos_runtime.memory.documents import from_json, to_json
from dimos_runtime.memory.lcm import PAYLOADS, decode_message, encode_message
from dimos_runtime.memory.messages import Image, OccupancyGrid, PointCloud2, String
from dimos_runtime.memory.unpickling import load_plain

_LZ4_BEST_RATIO = 256


def encode(value: object) -> tuple[str, str, bytes]:
    """The DimOS class, the codec and the blob. Every choice is lossless."""
    payload = PAYLOADS.get(type(value))
    if payload is None:
        return PAYLOADS[String], "json", to_json(value).encode()
    if isinstance(value, Image | PointCloud2 | OccupancyGrid):
        import lz4.frame

        return payload, "lz4+lcm", lz4.frame.compress(encode_message(value))
    return payload, "lcm", encode_message(value)


def decode(payload: str, codec: str, blob: bytes) -> Any:
    """Raises ValueError, with a cause that reads on from a colon."""
    if codec.startswith("lz4+"):
        codec, blob = codec[4:], _decompress(blob)
    if codec in ("lcm", "jpeg"):
        return decode_message(blob, payload)
    if codec == "json":
        return from_json(blob.decode())
    if codec == "pickle":
        return load_plain(blob)
    raise ValueError("the codec is not lcm, jpeg, json or pickle, with or without lz4+. Read it with DimOS")


def _decompress(blob: bytes) -> bytes:
    import lz4.frame

    try:
        # The library allocates whatever size the frame claims.
        if lz4.frame.get_frame_info(blob)["content_size"] > _LZ4_BEST_RATIO * len(blob):
            raise ValueError("its LZ4 frame claims more bytes than it can hold")
        return bytes(lz4.frame.decompress(blob))
    except RuntimeError as error:
        raise ValueError(f"its LZ4 frame is damaged ({error})") from error
