"""The base class of the tagged records in a policy file, and the file's size limits."""

import msgspec

MAX_INPUTS = 4096
MAX_NUMBERS = 4_000_000


class Record(
    msgspec.Struct,
    frozen=True,
    dict=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """Immutable data that validates itself and is stored under its explicit `tag`."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)
