"""The arithmetic of a fade rate and its distribution over chains, as text."""

from collections.abc import Sequence

from fadebreaker.domain.decisions.policy import Policy


def format_rate_arithmetic(
    policy: Policy, fade_count: int, order_count: int, is_on_probation: bool = False
) -> str:
    """As in "(17 + 1) / (18 + 20) = 47.4%", with more decimals if the rate would round to the threshold."""
    rate = policy.compute_fade_rate(fade_count, order_count, is_on_probation)
    terms = [f"{fade_count}"]
    if policy.prior_fades:
        terms.append(f"{policy.prior_fades:g}")
    if is_on_probation:
        terms.append(f"{policy.probation_extra_fades:g} for probation")
    numerator = f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
    decimal_count = 3 if 0 < abs(rate - policy.threshold) < 0.001 else 1
    return f"{numerator} / ({order_count} + {policy.prior_orders:g}) = {rate:.{decimal_count}%}"


def describe_single_chain(chains: Sequence[tuple[int | None, int, int]]) -> str:
    """Name the chain if a filler has orders on several chains and fades on only one. Otherwise return "".

    Each item is a chain id, a fade count and an order count.
    """
    chain_ids = [chain_id for chain_id, fade_count, _ in chains if fade_count]
    is_single = len(chains) > 1 and len(chain_ids) == 1 and chain_ids[0]
    return f"all fades on chain {chain_ids[0]}" if is_single else ""
