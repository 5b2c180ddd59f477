"""Together, these configurations cover every branch of the construct."""

SECRET = "arn:aws:secretsmanager:us-east-2:123456789012:secret:warehouse-AbCdEf"
KEY = "arn:aws:kms:us-east-2:123456789012:key/01234567-89ab-cdef-0123-456789abcdef"
WORKGROUP_ID = "01234567-89ab-cdef-0123-456789abcdef"
SLACK_SECRET = "arn:aws:secretsmanager:us-east-2:123456789012:secret:slack-AbCdEf"
TOPIC = "arn:aws:sns:us-east-2:123456789012:oncall"
CLUSTER = {"cluster": "analytics", "db_user": "fadebreaker"}
ADOPTED = {"state_table": "FillerCBTimestampsV2", "directory_table": "FillerAddress"}
VPC = {"subnet_ids": ["subnet-0123456789abcdef0"], "security_group_ids": ["sg-0123456789abcdef0"]}

CONFIGURATIONS = {
    "plain": {"warehouse": CLUSTER, "unfilled_orders": "fade"},
    "everything": {
        **ADOPTED,
        "stage": "prod",
        "policy": {
            "chain_blocks": True,
            "based_on": "strict",
            "threshold": 0.15,
            "period_seconds": "5m",
            "stale_data_seconds": "4h",
            "fleet_fade_rate": 0.4,
        },
        "shadow_policy": {"period_seconds": "5m"},
        "live": True,
        "order_service_url": "https://orders.example.com/",
        "memory_mb": 512,
        "timeout_seconds": 280,
        "reserved_concurrency": 2,
        "log_retention_days": 14,
        "alarm_emails": ["oncall@example.com"],
        "notification_emails": ["trading@example.com"],
        "slack_webhook_secret_arn": SLACK_SECRET,
        "warehouse": {"cluster": "analytics", "secret_arn": SECRET, "secret_key_arn": KEY},
    },
    "dry run": {
        **ADOPTED,
        "dry_run": True,
        "order_service_url": "https://orders.example.com/",
        "warehouse": {"backend": "connector", "cluster": "analytics"},
    },
    "live only": {
        "live": True,
        "charted_fillers": 0,
        "policy": {"period_seconds": "1h", "silence_seconds": "2h"},
    },
    "posted orders": {
        "state_table": "FillerCBTimestampsV2",
        "posted_orders": {"table": "PostedOrders"},
        "order_service_url": "https://orders.example.com/",
        "policy": {"period_seconds": 60},
    },
    "organization": {
        "live": True,
        "unfilled_orders": "ignore",
        "warehouse": CLUSTER | VPC,
        "tags": {"team": "trading"},
        "permissions_boundary": "DeveloperBoundary",
        "kms_key_arn": KEY,
        "alarm_topic_arn": TOPIC,
        "alarm_emails": ["oncall@example.com"],
        "notification_emails": ["trading@example.com"],
        "slack_webhook_secret_arn": SLACK_SECRET,
    },
    "serverless in a vpc": {
        "live": True,
        "unfilled_orders": "ignore",
        "warehouse": {"backend": "connector", "workgroup": "analytics", "workgroup_id": WORKGROUP_ID, **VPC},
    },
}
