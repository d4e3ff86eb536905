"""The journal's JSON, in which a long vector is a reference to its binary values."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.arrays import Array

MAX_INLINE_SIZE = 32  # journal keys depend on it
_DTYPE = "<f8"
_REFERENCE_KEY = "sha256"


@dataclass(frozen=True)
class StoredArray:
    """A vector that NumPy reads whenever it is converted. Equal digests mean equal values."""

    sha256: str
    size: int
    read_bytes: Callable[[], bytes] = field(compare=False)

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.frombuffer(self.read_bytes(), _DTYPE).astype(dtype or float)


class EncodedValues(str):
    """JSON text, with the arrays to which it refers."""

    __slots__ = ("arrays",)
    arrays: Mapping[str, StoredArray]  # by digest


_ENCODER_OPTIONS: dict[str, Any] = {"default": lambda x: x.tolist(), "check_circular": False}
_ENCODERS = {
    flag: json.JSONEncoder(sort_keys=flag, **_ENCODER_OPTIONS).encode for flag in (False, True)
}


def encode_values(values: Mapping[str, Any], *, sort_keys: bool = True) -> str:
    """Return `values` as JSON; as `EncodedValues` if it refers to arrays."""
    arrays = {
        name: array
        for name, value in values.items()
        if type(value) is not float and (array := _to_stored_array(value))
    }
    references = {k: {_REFERENCE_KEY: x.sha256, "size": x.size} for k, x in arrays.items()}
    text = _ENCODERS[sort_keys]({**values, **references})
    if not arrays:
        return text
    encoded = EncodedValues(text)
    encoded.arrays = {array.sha256: array for array in arrays.values()}
    return encoded


def get_arrays(text: str) -> Mapping[str, StoredArray]:
    return text.arrays if isinstance(text, EncodedValues) else {}


def decode_values(text: str, read_bytes: Callable[[str], bytes] | None = None) -> Any:
    """Invert `encode_values`. Arrays are read by `read_bytes(digest)`, or else from `text`."""
    values = json.loads(text)
    if _REFERENCE_KEY not in text or not isinstance(values, dict):
        return values

    def resolve_reference(sha256: str, size: int) -> StoredArray:
        if read_bytes is None:
            return get_arrays(text)[sha256]
        return StoredArray(sha256, size, lambda: read_bytes(sha256))

    return {k: resolve_reference(**v) if isinstance(v, dict) else v for k, v in values.items()}


def _to_stored_array(value: Any) -> StoredArray | None:
    if isinstance(value, StoredArray):
        return value
    if not isinstance(value, list | np.ndarray) or np.size(value) <= MAX_INLINE_SIZE:
        return None
    array = np.asarray(value)
    if array.ndim != 1 or array.dtype.kind not in "fiub":
        return None

    def read_bytes() -> bytes:
        return array.astype(_DTYPE, copy=False).tobytes()

    return StoredArray(hashlib.sha256(read_bytes()).hexdigest(), array.size, read_bytes)
