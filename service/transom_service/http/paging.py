"""Listings in pages, which go by the order of ids or names and so need no state."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transom.errors import InvalidParamsError, quote
from transom_service.settings import GRAPH_NAME

QUERY = ("limit", "after")
MAX_LIMIT = 1000


class Page(NamedTuple):
    after: str
    limit: int | None

    @classmethod
    def of(cls, query: Mapping[str, str], default_limit: int | None = None) -> Page:
        after, limit = query.get("after", ""), query.get("limit")
        if after and not GRAPH_NAME.fullmatch(after):  # as an id does too
            raise InvalidParamsError(
                f"after is {quote(after)}, which is no id or name", "give the last reply's next"
            )
        if limit is None:
            return cls(after, default_limit)
        if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= MAX_LIMIT:
            raise InvalidParamsError(
                f"limit is {quote(limit)}", f"give a whole number from 1 to {MAX_LIMIT}"
            )
        return cls(after, int(limit))

    @property
    def wanted(self) -> int | None:
        """How many to fetch. One more than is shown tells whether another page follows."""
        return None if self.limit is None else self.limit + 1

    def document(self, kind: str, rows: Sequence[Mapping[str, Any]], key: str) -> dict[str, Any]:
        shown = rows[: self.limit]
        return {kind: shown, "next": shown[-1][key]} if len(shown) < len(rows) else {kind: shown}
