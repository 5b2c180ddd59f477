"""The warnings that `run` and `status` derive from the health of the data."""

from fadebreaker.common.formatting import format_count, format_duration
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.health import Health
from fadebreaker.domain.orders.aggregation import OrderCounts

_NOTABLE_UNTIMED_SHARE = 0.02


def list_health_warnings(health: Health, counts: OrderCounts, policy: Policy) -> list[str]:
    """Describe each alarm condition that this run meets, and other signs of invalid data."""
    age = f"is {format_duration(health.data_age)} old" if health.loaded_through else "is missing"
    feed, chain_suffix = health.feed, f", most on chain {health.worst_chain}" if health.worst_chain else ""
    biased_scopes = (
        [*(f"chain {chain_id}" for chain_id in feed.biased_chains), *feed.biased_fillers] if feed else []
    )
    checks = [
        (
            health.data_age > policy.stale_data_seconds,
            f"the source's data {age}; later orders are pending",
        ),
        *(
            (True, f"outcomes on chain {chain_id} have stopped arriving")
            for chain_id in health.stalled_chains
        ),
        (
            health.fleet_fade_rate > policy.fleet_fade_rate,
            f"the whole fleet faded {health.fleet_fade_rate:.0%} "
            f"of the last loaded hour's orders{chain_suffix}",
        ),
        (
            health.unattributed_share > policy.unattributed_share,
            f"{health.unattributed_share:.0%} of orders are from addresses that the directory lacks",
        ),
        (
            health.unreadable_bucket_count,
            f"the order history has {format_count(health.unreadable_bucket_count, 'unreadable bucket')}; "
            + (
                "no filler is changed while orders are missing"
                if health.lacks_orders
                else "the source was read in full"
            ),
        ),
        (counts.invalid, f"{format_count(counts.invalid, 'source row')} could not be read"),
        (
            health.untimed_count > max(1, counts.scored * _NOTABLE_UNTIMED_SHARE),
            f"{health.untimed_count:,} fills have no usable timing and count as clean; "
            "check that the source has fill times, and does not write 0 for no fill",
        ),
        (
            health.unanswered_count,
            f"the order service did not answer for {format_count(health.unanswered_count, 'order')}, "
            "or there is no hash to ask with",
        ),
        (
            health.unknown_order_count,
            f"the order service has no status for {format_count(health.unknown_order_count, 'order')}",
        ),
        (feed and feed.is_biased, "the live feed delivers fades but drops clean fills, so it blocks nobody"),
        (
            biased_scopes,
            f"the live feed drops clean fills of {', '.join(biased_scopes[:5])}; "
            "those orders wait for the source",
        ),
        (
            health.unenforced_orders,
            f"blocks are not enforced: {format_count(health.unenforced_orders, 'order')} "
            "posted over 2 minutes into a block",
        ),
        (
            health.unknown_order_types,
            f"quoted orders of an unknown type are not scored: {_format_counts(health.unknown_order_types)}",
        ),
        (
            health.unattributed_addresses,
            f"the directory lacks addresses with orders: {_format_counts(health.unattributed_addresses)}",
        ),
    ]
    return [warning for applies, warning in checks if applies]


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name or 'blank'} ({order_count:,})" for name, order_count in counts.items())
