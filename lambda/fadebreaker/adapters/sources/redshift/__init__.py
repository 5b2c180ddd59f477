"""Redshift as an order source. A back end is imported only when it is opened."""

lazy from botocore.session import Session

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.warehouse import WarehouseSettings
from fadebreaker.services.ports import OrderSource
lazy from fadebreaker.adapters.aws.clients import translate_aws_errors
lazy from fadebreaker.adapters.sources.redshift.connector import ConnectorBackend
lazy from fadebreaker.adapters.sources.redshift.data_api import DataApiBackend
lazy from fadebreaker.adapters.sources.redshift.query import Warehouse


def open_warehouse(settings: WarehouseSettings, session: Session) -> OrderSource:
    """The source holds AWS clients but no database connection, so it can be reused between runs."""
    if not session.get_config_variable("region") and (settings.cluster or settings.workgroup):
        raise InvalidInputError("warehouse: no AWS region is set; give --region or set AWS_REGION")
    with translate_aws_errors("warehouse"):
        if settings.backend == "connector":
            return Warehouse(ConnectorBackend(settings, session))
        return Warehouse(DataApiBackend(settings, session))
