"""Checks every change to a store against the guarantees. It shares no logic with the domain."""

from collections import Counter, defaultdict
from math import ceil, inf

from fadebreaker.domain.decisions.state import INITIAL_STATE

_UNBLOCKING_COMMANDS = ("unblock", "exempt")
_AUTOMATIC_EVENTS = ("revoke", "reinstate", "incident", "incident-close")
_NOTICE_EVENTS = ("near-threshold", "chain-failure")  # logged without a decision


class InvariantChecker:
    """Call `check_commit` after every commit."""

    def __init__(self, store, fleet_size):
        self.store, self.fleet_size = store, fleet_size
        # The test sets these facts.
        self.faded_quote_ids = set()
        self.corrected_quote_ids = set()  # reported as fades at first, and later as something else
        self.loaded_through = 0  # the furthest that the source has really been loaded
        self.loaded_clean_deadlines = {}  # by filler
        self.clean_deadlines = defaultdict(list)  # by filler, also of the fills that no run has read yet

        self.states = {}
        self.block_spans = defaultdict(list)
        self.manual_blocks = set()
        self.manual_block_ends = {}  # until an operator unblocks the filler
        self.events = Counter()
        self.event_counts = Counter()
        self._standing_blocks = defaultdict(list)  # by filler, the events of unrevoked automatic blocks
        self._revocations = defaultdict(list)  # by filler, each event with the blocks that it revoked
        self._spent_quote_ids = set()  # the fades of revoked blocks, until an excuse or incident is withdrawn
        self._reset_times = defaultdict(int)  # by filler; None is the whole fleet
        self._last_recovery_periods = {}

    def check_commit(self, now):
        events = list((Counter(self.store.list_events(None, limit=100)) - self.events).elements())
        self.events.update(events)
        self.event_counts.update(
            event.event if event.details or event.event in _AUTOMATIC_EVENTS else f"command: {event.event}"
            for event in events
        )
        controls = self.store.get_fleet_record().controls
        states = {filler: record.state for filler, record in self.store.list_records().items()}
        assert states.keys() >= self.states.keys(), "a record was lost"
        if any(event.event in ("excuse-withdraw", "incident-close") for event in events):
            self._spent_quote_ids.clear()
        for filler, state in states.items():
            before = self.states.get(filler, INITIAL_STATE)
            filler_events = [
                event for event in events if event.filler == filler and event.event not in _NOTICE_EVENTS
            ]
            for event_type, check_event in (
                ("reinstate", self._check_reinstatement),
                ("revoke", self._check_revocation),
            ):
                for event in [event for event in filler_events if event.event == event_type]:
                    check_event(event, before, controls)
                    filler_events.remove(event)
                    before = event.after
            assert len(filler_events) <= 1, f"{filler}: one commit logged two decisions"
            self._check_change(filler, before, state, filler_events[0] if filler_events else None, controls)
        for event in events:
            if event.event == "unblock-all":
                self._reset_times[None] = event.at
            elif event.event == "chain-failure":
                assert event.before == event.after, f"{event.filler}: a chain-failure notice changed a state"
        if any(event.event == "block" and event.details for event in events):
            blocked_count = sum(state.blocked_until > now for state in states.values())
            assert blocked_count <= ceil(self.fleet_size * 2 / 3), "the fleet cap was exceeded"
        self.states = states

    def was_blocked(self, filler, time):
        return any(start <= time < end for start, end in self.block_spans[filler])

    def _check_change(self, filler, before, state, event, controls):
        assert event is None or event.after == state, f"{filler}: logged but not stored"
        if event and not event.details:
            self._check_command(event)
        elif not event and state.last_evaluated_at == controls.fleet_reset_at == state.window_start:
            # `unblock --all` also writes its reset to each record, for the cron.
            assert state.level <= before.level
            assert state.blocked_until in (0, before.blocked_until)
        elif (state.blocked_until, state.level, state.last_evaluated_at) != (
            before.blocked_until,
            before.level,
            before.last_evaluated_at,
        ) or (state != before and not controls.stop):
            assert controls.stop is None, f"{filler}: changed while stopped"
            self._check_decision(filler, before, state, event, controls)

    def _check_command(self, event):
        filler = event.filler
        if event.event == "block":
            assert event.after.blocked_until >= self.states.get(filler, INITIAL_STATE).blocked_until
            self.block_spans[filler].append((event.at, event.after.blocked_until))
            self.manual_blocks.add((filler, event.after.blocked_until))
            self.manual_block_ends[filler] = event.after.manual_block[1]
        else:
            self._reset_times[filler] = event.at
        if event.event in _UNBLOCKING_COMMANDS:
            self.manual_block_ends.pop(filler, None)
            self._truncate_spans(filler, event.at)

    def _truncate_spans(self, filler, time):
        self.block_spans[filler] = [(start, min(end, time)) for start, end in self.block_spans[filler]]

    def _check_revocation(self, event, before, controls):
        filler, after = event.filler, event.after
        assert after.blocked_until <= before.blocked_until, f"{filler}: a revocation lengthened a block"
        assert after.level <= before.level, f"{filler}: a revocation raised the level"
        assert event.by != "sweep" or controls.stop is None, f"{filler}: revoked while stopped"
        standing, revoked = self._standing_blocks[filler], []
        self._revocations[filler].append((event, revoked, self.block_spans[filler]))
        for index, at in enumerate(event.revoked_blocks):
            block = next((block for block in reversed(standing) if block.at == at), None)
            assert block, f"{filler}: revoked a block twice, or one that was not automatic"
            standing.remove(block)
            revoked.append(block)
            self._spent_quote_ids.update(order.quote_id for order in block.evidence)
            self._assert_no_grounds(block, controls, follows_revoked_block=index > 0)
        ends = [self.manual_block_ends.get(filler, 0)] + [
            block.after.blocked_until for block in standing if block.at > self._reset_times[filler]
        ]
        if (required_end := min(max(ends), before.blocked_until)) > event.at:
            assert after.blocked_until >= required_end, f"{filler}: a manual or standing block was ended"
        self._truncate_spans(filler, max(event.at, after.blocked_until))

    def _check_reinstatement(self, event, before, controls):
        filler, revocations = event.filler, self._revocations[event.filler]
        assert event.before == before, f"{filler}: a reinstatement undid a later change"
        while revocations and revocations[-1][0].revoked_blocks[0] in event.reinstated_blocks:
            revocation, blocks, self.block_spans[filler] = revocations.pop()
            self._standing_blocks[filler] += blocks
        self._standing_blocks[filler].sort(key=lambda block: block.at)
        for field in ("blocked_until", "level", "window_start"):
            assert getattr(event.after, field) == getattr(revocation.before, field), (
                f"{filler}: {field} was not restored"
            )

    def check_standing_blocks(self, now):
        """Call after a sweep that stored all its decisions."""
        controls = self.store.get_fleet_record().controls
        for filler, blocks in self._standing_blocks.items():
            for block in blocks[-32:]:
                is_revocable = block.after.blocked_until >= now - 86400 and len(block.evidence) < 50
                # Another rule, or an evicted fade, may still justify a block without its evidence.
                has_no_other_fades = (
                    block.details.watchlist_stats.chronic_order_count < 50 and not block.policy.probation
                )
                if is_revocable and has_no_other_fades and block.details.reason == "fade_rate":
                    assert not all(_is_excused(order, controls) for order in block.evidence), (
                        f"{filler}: a block stands although all its fades are excused"
                    )

    def _assert_no_grounds(self, block, controls, *, follows_revoked_block):
        scores, policy = block.details.scores, block.policy
        remaining_count = sum(
            not (_is_excused(order, controls) or order.quote_id in self.corrected_quote_ids)
            for order in block.evidence
        )
        if follows_revoked_block or block.details.reason == "fade_run":
            return
        before, is_in_flight = block.before, block.details.reason != "fade_rate"
        start = max(before.in_flight_start if is_in_flight else before.window_start, block.at - 86400 - 1)
        order_count = (
            scores.in_flight_order_count + scores.in_flight_pending_count
            if is_in_flight
            else scores.order_count
        )
        # At most, every fill that the block did not count has arrived since.
        clean_count = sum(start < deadline < block.at for deadline in self.clean_deadlines[block.filler])
        order_count = max(order_count, clean_count + len(block.evidence))
        lowest_rate = (remaining_count + policy.prior_fades) / (order_count + policy.prior_orders)
        assert lowest_rate <= policy.threshold, f"{block.filler}: revoked a block that still has grounds"

    def _check_decision(self, filler, before, state, event, controls):
        at = state.last_evaluated_at
        if before.blocked_until > at:
            assert state.blocked_until >= before.blocked_until, f"{filler}: a block was shortened"
        for field in ("last_evaluated_at", "in_flight_watermark", "recovery_watermark"):
            assert getattr(state, field) >= getattr(before, field), f"{filler}: {field} went back"
        for field in ("in_flight_watermark", "recovery_watermark"):
            if getattr(state, field) != getattr(before, field) and before.recovery_updated_at:
                assert getattr(state, field) <= self.loaded_through, f"{filler}: {field} passed the load"
        if state.clean_runs > before.clean_runs or state.level < before.level:
            assert self._last_recovery_periods.get(filler) != at // 600, (
                f"{filler}: two clean runs in a period"
            )
            self._last_recovery_periods[filler] = at // 600
        if event is None or event.event == "withheld":
            assert state.level == before.level, f"{filler}: its level changed without an event"
            assert state.blocked_until in (0, before.blocked_until), f"{filler}: blocked without an event"
        elif event.event != "decay":
            self._check_block(filler, before, state, controls)

    def _check_block(self, filler, before, state, controls):
        event = next(event for event in self.store.list_events(filler, limit=20) if event.after == state)
        assert before.exempt_until <= event.at, f"{filler}: blocked while exempt"
        assert state.blocked_until <= event.at + 64 * 3600, f"{filler}: blocked for over 64 hours"
        if event.by == "sweep" and event.details.reason == "fade_rate":
            self._assert_clean_fills_counted(filler, event)
        assert event.evidence, f"{filler}: blocked on no order"
        assert not self._spent_quote_ids.issuperset(order.quote_id for order in event.evidence), (
            f"{filler}: blocked again on the fades of a revoked block alone"
        )
        fleet_reset_time = self._reset_times[None] if event.event == "block" else 0
        reset_time = max(self._reset_times[filler], fleet_reset_time, before.exempt_until)
        counted_before = {
            order.quote_id for block in self._standing_blocks[filler] for order in block.evidence
        }
        for order in event.evidence:
            assert order.quote_id in self.faded_quote_ids, f"{filler}: blocked for an order that it filled"
            # Under `strict`, consecutive fades continue across a block, but the newest must be new.
            is_carried = event.details.reason == "fade_run" and order is not event.evidence[0]
            assert is_carried or order.quote_id not in counted_before, f"{filler}: a fade counted twice"
            assert order.deadline > reset_time, f"{filler}: blocked on an order from before its window reset"
            assert not _is_excused(order, controls), f"{filler}: an excused fade counted"
        self._standing_blocks[filler].append(event)
        self.block_spans[filler].append((event.at, state.blocked_until))

    def _assert_clean_fills_counted(self, filler, event):
        """No excuse, unreadable row or lost message may remove a loaded clean fill from a block's rate."""
        scores, start = event.details.scores, max(event.before.window_start, event.at - 86400)
        deadlines = self.loaded_clean_deadlines.get(filler, ())
        clean_count = sum(start < deadline < event.at - 30 for deadline in deadlines)
        assert scores.order_count >= min(100, scores.fade_count + clean_count), (
            f"{filler}: a clean fill was not counted"
        )


def _is_excused(order, controls):
    return any(
        order.quote_id in excuse.order_ids
        if excuse.order_ids
        else excuse.start <= order.deadline <= excuse.end
        for excuse in controls.excuses
    ) or any(
        incident.start <= order.deadline <= (inf if incident.open else incident.end)
        and incident.chain_id in (None, order.chain_id)
        and not incident.dismissed
        for incident in controls.incidents
    )


def assert_counts_sum(counts):
    parts = {name: number for name, number in counts.items() if name != "read"}
    assert counts["read"] == sum(parts.values()), counts
    assert min(parts.values()) >= 0, counts
