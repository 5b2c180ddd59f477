"""Renders the templates. Every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fadebreaker.common.formatting import format_count
from fadebreaker.presentation.reports import tables

_FILTERS = (
    format_count,
    tables.build_incidents_table,
    tables.format_chain,
    tables.format_hours,
    tables.format_minute,
    tables.format_number,
    tables.format_share,
)


def render_template(name: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("fadebreaker.presentation.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({function.__name__: function for function in _FILTERS})
    return environment.get_template(f"{name}.html.j2").render(values)
