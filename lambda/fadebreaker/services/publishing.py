"""Announces decisions, and only those that were stored."""

from fadebreaker.services.context import AppContext
from fadebreaker.services.records import Transaction


def commit_and_publish(context: AppContext, transaction: Transaction) -> None:
    """Events are published after each transaction, so a run that fails still reports what it stored."""
    context.store.commit(transaction)
    if events := transaction.events:
        for publisher in context.publishers:
            publisher.publish_events(events)
