"""The memory that a C header declares, for its compile-time checks of a board's limits."""

import math
import re

_ITEM_BYTES = {"uint8_t": 1, "int16_t": 2, "int32_t": 4, "float": 4}
_ARRAY = rf"({'|'.join(_ITEM_BYTES)}) \w+\[([\d *]+)\]"
# Saved registers, return addresses and scalar locals. In simavr they take 40 to 90 bytes.
_CALL_FRAME_BYTES = 96


def _count_array_bytes(code: str, prefix: str) -> int:
    return sum(
        _ITEM_BYTES[item_type] * math.prod(map(int, length.split("*")))
        for item_type, length in re.findall(prefix + _ARRAY, code, re.MULTILINE)
    )


def count_flash_bytes(code: str) -> int:
    return _count_array_bytes(code, "^static const ")


def count_stack_bytes(code: str) -> int:
    return _count_array_bytes(code, "^ +") + _CALL_FRAME_BYTES
