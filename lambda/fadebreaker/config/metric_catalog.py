"""The catalogue of metrics. It alone says which metrics a deployment emits, charts and alarms on."""

import re
from enum import Enum, Flag, auto

from fadebreaker.common.redaction import compute_digest
from fadebreaker.config.settings import RuntimeSettings

NAMESPACE = "Uniswap"
DIMENSION = "Service"
PREFIX = "CIRCUIT_BREAKER_V2_"
FLAGGED_FILLER_MESSAGE = "flagged filler"  # of the log records that chart fillers beyond the series budget
_MAX_NAME_LENGTH = 255


class Scope(Enum):
    FLEET = auto()  # one series
    FILLER = auto()  # one series for each charted filler


class Feature(Flag):
    NONE = 0
    ENFORCEMENT = auto()
    FILLER_SERIES = auto()
    SOURCE = auto()
    DIRECTORY = auto()
    ORDER_SERVICE = auto()
    INCIDENTS = auto()
    PROBATION = auto()
    CHAIN_BLOCKS = auto()
    LIVE = auto()
    SHADOW = auto()


def get_enabled_features(settings: RuntimeSettings) -> Feature:
    conditions = {
        Feature.ENFORCEMENT: not settings.dry_run,
        Feature.FILLER_SERIES: settings.charted_fillers != 0,
        Feature.SOURCE: settings.warehouse or settings.posted_orders,
        Feature.DIRECTORY: settings.tables.directory,
        Feature.ORDER_SERVICE: settings.order_service_url,
        Feature.INCIDENTS: settings.policy.incident_detection,
        Feature.PROBATION: settings.policy.probation,
        Feature.CHAIN_BLOCKS: settings.policy.chain_blocks,
        Feature.LIVE: settings.live,
        Feature.SHADOW: settings.shadow_policy,
    }
    return Feature(sum(feature.value for feature, condition in conditions.items() if condition))


class Metric(Enum):
    # Shared with the cron. A dry run omits them, because the cron still emits them.
    NEW_BLOCKS = "Count", Scope.FLEET, Feature.ENFORCEMENT, "Blocks that this run started"
    EXTENDED_BLOCKS = "Count", Scope.FLEET, Feature.ENFORCEMENT, "Blocks that this run extended"
    ACTIVE_BLOCKS = "Count", Scope.FLEET, Feature.ENFORCEMENT, "Fillers blocked after this run"
    FILLERS_EVALUATED = (
        "Count",
        Scope.FLEET,
        Feature.ENFORCEMENT,
        "Fillers with at least one order in their window",
    )
    SATURATED_ADDRESSES = (
        "Count",
        Scope.FLEET,
        Feature.ENFORCEMENT,
        "Addresses whose counted orders are all too recent for the chronic rate",
    )
    FADE_RATE = "None", Scope.FILLER, Feature.ENFORCEMENT, "The smoothed fade rate since the window start"
    DURING_BLOCK_RATE = (
        "None",
        Scope.FILLER,
        Feature.ENFORCEMENT,
        "While blocked: the smoothed fade rate of in-flight orders",
    )
    CHRONIC_RATE = (
        "None",
        Scope.FILLER,
        Feature.ENFORCEMENT,
        "While watchlisted: the unsmoothed fade rate of the whole window",
    )
    CONSECUTIVE_BLOCKS = (
        "Count",
        Scope.FILLER,
        Feature.ENFORCEMENT,
        "The level, if it is above 0 or was before this run",
    )

    # Decisions
    STOPPED = "Count", Scope.FLEET, Feature.ENFORCEMENT, "1 while an operator has stopped the breaker"
    WITHHELD_BLOCKS = "Count", Scope.FLEET, Feature.ENFORCEMENT, "Blocks that the fleet cap prevented"
    UNENFORCED_ORDERS = (
        "Count",
        Scope.FLEET,
        Feature.ENFORCEMENT,
        "Recent orders posted over 2 minutes into a block",
    )
    REVOCATIONS = "Count", Scope.FLEET, Feature.ENFORCEMENT, "Fillers for which this run revoked a block"
    INCIDENTS = "Count", Scope.FLEET, Feature.INCIDENTS, "Incidents that overlap the window"
    OPEN_INCIDENTS = "Count", Scope.FLEET, Feature.INCIDENTS, "Incidents that have not ended"
    ACTIVE_CHAIN_BLOCKS = (
        "Count",
        Scope.FLEET,
        Feature.ENFORCEMENT | Feature.CHAIN_BLOCKS,
        "Blocks of a filler on one chain after this run",
    )
    ON_PROBATION = "Count", Scope.FLEET, Feature.ENFORCEMENT | Feature.PROBATION, "Fillers on probation"
    PROBATION_SCORE = (
        "None",
        Scope.FILLER,
        Feature.ENFORCEMENT | Feature.PROBATION,
        "The probation score, if it is above 0",
    )

    # Health
    HEARTBEAT = "Count", Scope.FLEET, Feature.NONE, "1 for each sweep that finished"
    FLEET_FADE_RATE = (
        "None",
        Scope.FLEET,
        Feature.NONE,
        "The fade rate of the last loaded hour; 0 with too few orders",
    )
    READ_ORDERS = "Count", Scope.FLEET, Feature.NONE, "Orders that the run held in memory"
    PENDING_ORDERS = "Count", Scope.FLEET, Feature.NONE, "Orders whose outcome is not known yet"
    UNTIMED_ORDERS = "Count", Scope.FLEET, Feature.NONE, "Fills counted as clean because they have no timing"
    BAD_STATE_ROWS = (
        "Count",
        Scope.FLEET,
        Feature.NONE,
        "Filler rows with an unreadable value or an implausible time",
    )
    INVALID_ORDERS = "Count", Scope.FLEET, Feature.SOURCE, "Source rows that could not be parsed"
    DATA_AGE = "Seconds", Scope.FLEET, Feature.SOURCE, "How far the source is behind the clock"
    STALLED_CHAINS = "Count", Scope.FLEET, Feature.SOURCE, "Chains whose outcomes have stopped arriving"
    UNATTRIBUTED_ORDERS = (
        "Count",
        Scope.FLEET,
        Feature.DIRECTORY,
        "Orders from addresses that the directory lacks",
    )
    UNATTRIBUTED_SHARE = "None", Scope.FLEET, Feature.DIRECTORY, "The same, as a share of finished orders"
    UNANSWERED_ORDERS = (
        "Count",
        Scope.FLEET,
        Feature.ORDER_SERVICE,
        "Orders left pending because the order service did not respond",
    )

    # Live mode
    LIVE_OUTCOMES = "Count", Scope.FLEET, Feature.LIVE, "Messages stored"
    LIVE_BLOCKS = "Count", Scope.FLEET, Feature.LIVE, "Blocks that the live handler started"
    LIVE_DELAY = "Seconds", Scope.FLEET, Feature.LIVE, "From a faded order's deadline to the live decision"
    MISSED_OUTCOMES = (
        "Count",
        Scope.FLEET,
        Feature.LIVE | Feature.SOURCE,
        "Newly loaded orders that no message reported",
    )
    FEED_CLEAN_GAP = (
        "None",
        Scope.FLEET,
        Feature.LIVE | Feature.SOURCE,
        "The share of recent clean fills that no message reported",
    )

    # Shadow policy
    SHADOW_ONLY_BLOCKS = (
        "Count",
        Scope.FLEET,
        Feature.SHADOW,
        "Fillers that only the shadow policy has blocked",
    )
    ENFORCED_ONLY_BLOCKS = (
        "Count",
        Scope.FLEET,
        Feature.SHADOW,
        "Fillers that only the enforced policy has blocked",
    )
    SHADOW_DISAGREES = (
        "None",
        Scope.FILLER,
        Feature.SHADOW,
        "1 if only the shadow policy blocks it, -1 if only the enforced one",
    )
    SHADOW_FAILED = "Count", Scope.FLEET, Feature.SHADOW, "1 if the shadow policy's run failed"

    def __init__(self, unit: str, scope: Scope, required_features: Feature, meaning: str) -> None:
        self.unit = unit
        self.scope = scope
        self.required_features = required_features
        if scope is Scope.FILLER:
            self.required_features |= Feature.FILLER_SERIES
        self.meaning = meaning

    @property
    def full_name(self) -> str:
        return PREFIX + self.name

    def format_series_name(self, display_name: str) -> str:
        """The name of one filler's series. CloudWatch accepts up to 255 printable ASCII characters."""
        name = f"{self.full_name}_{display_name}"
        if len(name) <= _MAX_NAME_LENGTH and name.isascii() and name == name.strip():
            return name
        return f"{re.sub(r'[^ -~]', '_', name)[: _MAX_NAME_LENGTH - 9]}~{compute_digest(display_name)[:8]}"


def list_enabled_metrics(settings: RuntimeSettings) -> frozenset[Metric]:
    features = get_enabled_features(settings)
    return frozenset(metric for metric in Metric if metric.required_features in features)
