"""Resolves the names that an operator types to filler ids."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
lazy from difflib import get_close_matches

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.filler_names import format_filler_label, sanitize_name
from fadebreaker.common.redaction import format_display_name, format_display_names
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.new_ids import contains_words, validate_new_id
from fadebreaker.services.context import AppContext
lazy from fadebreaker.services.history.block_history import map_transferred_ids
lazy from fadebreaker.services.history.reading import load_window, read_fleet_record

_MAX_LISTED_COUNT = 8
_MAX_NAME_BYTES = 2048
# Such a query refers to an id or an address, even to an unknown one, so no filler's name may match it.
_ID_PATTERN = re.compile(r"://|0x[0-9a-f]{6}|[0-9a-f]{38}", re.IGNORECASE)


class FillerLookup:
    def __init__(self, view: FleetView) -> None:
        self._view = view
        self._directory = view.context.list_addresses()
        self._current_ids = set(self._directory.values())

    @cached_property
    def known_ids(self) -> set[str]:
        known_ids = self._view.records.keys() | self._current_ids
        last_run = self._view.fleet_record.last_run
        if last_run and last_run.stopped:  # fillers first seen during a stop have no record
            context, since = self._view.context, last_run.at - last_run.policy.window_seconds
            history = load_window(context, read_fleet_record(context), since, last_run.at)
            known_ids |= {entry.filler for entry in history.entries.values() if entry.filler}
        return known_ids

    @cached_property
    def _names(self) -> dict[str, str]:
        # A run without a directory stores records under addresses. They must not hide the addresses' owners.
        return format_display_names(self.known_ids - (self._directory.keys() - self._current_ids))

    @cached_property
    def _own_names(self) -> dict[str, str]:
        """The names that order sources gave."""
        return {filler: name for filler in self._names if (name := self._view.get_name(filler))}

    def _format_label(self, filler: str) -> str:
        return format_filler_label(self._names[filler], self._own_names.get(filler))

    @cached_property
    def transferred_ids(self) -> dict[str, str]:
        """Map each retired id whose state was transferred to the id that has it now."""
        if not (self._directory and (retired_ids := self._view.records.keys() - self._current_ids)):
            return {}
        events = self._view.context.store.list_events(None, event_types=[EventType.TRANSFER])
        return {old: new for old, new in map_transferred_ids(events[::-1]).items() if old in retired_ids}

    def list_previous_ids(self, filler: str) -> list[str]:
        return [old for old, new in self.transferred_ids.items() if new == filler]

    def find_fillers(
        self, queries: Iterable[str], *, new: bool = False, read_only: bool = False
    ) -> dict[str, str]:
        """Map each filler's id to its display name, in the order given and without duplicates.

        A query is an id, a display name, an address, a filler's own name, or whole words of exactly one of
        those. With `read_only`, part of a word also matches. With `new`, it may also be a new id.
        """
        return dict(self._find_filler(query.strip(), new=new, read_only=read_only) for query in queries)

    def _find_filler(self, query: str, *, new: bool, read_only: bool) -> tuple[str, str]:
        if not query or len(query.encode()) > _MAX_NAME_BYTES:
            raise InvalidInputError(f"a filler's name must have 1 to {_MAX_NAME_BYTES} bytes")
        names = self._names
        matches = self._match_whole_name(query)
        if new and not matches:
            if named_fillers := self._match_own_name(query):
                raise InvalidInputError(
                    f"--new: '{format_display_name(query)[:200]}' is the name of "
                    f"{self._format_label(min(named_fillers))}; give an id, or omit --new"
                )
            filler = validate_new_id(query, names, has_directory=bool(self._directory))
            return filler, format_display_name(filler)
        matches = matches or self._match_part_of_name(query, allow_partial_word=read_only)
        if not self._current_ids.issuperset(matches):
            matches = list({self.transferred_ids.get(filler, filler) for filler in matches})
        if len(matches) == 1:
            return matches[0], names[matches[0]]
        displayed_query = format_display_name(query)[:200]
        if matches:
            listed = ", ".join(sorted(map(self._format_label, matches))[:_MAX_LISTED_COUNT])
            suffix = (
                f" and {len(matches) - _MAX_LISTED_COUNT} more" if len(matches) > _MAX_LISTED_COUNT else ""
            )
            raise InvalidInputError(
                f"'{displayed_query}' could be {listed}{suffix}; type more of the name or id"
            )
        similar_names = _find_similar_names(
            displayed_query.lower(), [*names.values(), *self._own_names.values()]
        )
        hint = "`status` lists the known fillers"
        if displayed_query in similar_names:
            hint = "one differs only in its user, password or query, so omit those"
        elif similar_names:
            hint = f"did you mean {' or '.join(similar_names)}?"
        raise InvalidInputError(f"no filler matches '{displayed_query}'; {hint}")

    def _match_whole_name(self, query: str) -> list[str]:
        names, lower_query = self._names, query.lower()
        if query in names:
            return [query]
        if lower_query in self._directory:
            return [self._directory[lower_query]]
        if matches := [filler for filler, name in names.items() if name == query]:
            return matches
        matches = [
            filler
            for filler, name in names.items()
            if lower_query in (name.lower(), format_display_name(filler).lower())
        ]
        # After a key rotation, the retired id and the current id have the same display name.
        return [filler for filler in matches if filler in self._current_ids] or matches

    def _match_own_name(self, query: str) -> set[str]:
        if _ID_PATTERN.search(query):
            return set()
        key = sanitize_name(query).casefold()
        return {filler for filler, name in self._own_names.items() if name.casefold() == key}

    def _match_part_of_name(self, query: str, *, allow_partial_word: bool) -> list[str]:
        """A filler's own name can make a part of another's id ambiguous, but never takes precedence."""
        lower_query = query.lower()
        id_matches = _match_text(self._names, lower_query)
        if named_fillers := self._match_own_name(query):
            word_matches = {
                filler for filler in id_matches if contains_words(self._names[filler], lower_query)
            }
            return list(named_fillers if named_fillers <= word_matches else named_fillers | word_matches)
        own_names = {} if _ID_PATTERN.search(query) else self._own_names
        matches = id_matches | _match_text(own_names, lower_query)
        if word_matches := {
            filler for filler in matches if contains_words(self._format_label(filler), lower_query)
        }:
            return list(word_matches)
        if len(matches) == 1 and not allow_partial_word:
            displayed_query, label = format_display_name(query)[:200], self._format_label(matches.pop())
            raise InvalidInputError(f"'{displayed_query}' is only part of a word; did you mean {label}?")
        return list(matches)


def _match_text(texts: Mapping[str, str], lower_query: str) -> set[str]:
    return {filler for filler, text in texts.items() if lower_query in text.lower()}


def find_filler(query: str, context: AppContext, *, read_only: bool = False) -> tuple[str, str]:
    """Return one filler's id and display name, for a command that has no `FleetView`."""
    return FillerLookup(FleetView(context)).find_fillers([query], read_only=read_only).popitem()


def _find_similar_names(query: str, names: Iterable[str]) -> list[str]:
    """A mistyped part of a URL is similar to one of its words, not to the whole URL."""
    names_by_word: dict[str, list[str]] = {}
    for name in sorted(names):
        for word in {name.lower(), *re.split(r"[/.:]+", name.lower())}:
            names_by_word.setdefault(word, []).append(name)
    words = get_close_matches(query, names_by_word, n=3)
    return list(dict.fromkeys(name for word in words for name in names_by_word[word]))[:3]
