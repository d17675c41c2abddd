"""How rows become the bytes that Redis keeps."""

import json
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Codec(Protocol[T]):
    """It never sees None, which means "no such row"."""

    def encode(self, value: T, /) -> bytes: ...

    def decode(self, data: bytes, /) -> T:
        """If this raises for a stored value, the key is loaded again."""


class _Bytes:
    def encode(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        # As redis-py takes them. The caller gets bytes back, from a miss as from a hit.
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, int | float) and not isinstance(value, bool):
            return repr(value).encode()
        raise TypeError(f"a {type(value).__name__} needs a codec, such as codec=cacheguard.JSON")

    def decode(self, data: bytes) -> bytes:
        return data


class _Text:
    encode = staticmethod(str.encode)
    decode = staticmethod(bytes.decode)


class _Json:
    def encode(self, value: Any) -> bytes:
        # Other languages can't read NaN.
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()

    def decode(self, data: bytes) -> Any:
        return json.loads(data)


BYTES: Codec[bytes] = _Bytes()
TEXT: Codec[str] = _Text()
JSON: Codec[Any] = _Json()
