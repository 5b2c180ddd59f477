"""The bases of the requests and responses. A Lambda event and a command line become the same request.

A response is also the JSON document, with fillers under display names. `presentation` sets its text fields.
"""

from typing import Annotated

from msgspec import Meta, Struct

from fadebreaker.common.external_names import EXTERNAL_NAMES


class Request(Struct, frozen=True, kw_only=True):
    reason: Annotated[str, Meta(max_length=500)] = ""
    by: Annotated[str, Meta(max_length=200)] = ""  # Lambda does not tell a function who invoked it

    @property
    def changes_state(self) -> bool:
        return False


class PreviewableRequest(Request, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    is_preview: bool = False

    @property
    def changes_state(self) -> bool:
        return not self.is_preview


class Response(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    now: int
    message: str = ""
