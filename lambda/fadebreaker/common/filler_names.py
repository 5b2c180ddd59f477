"""A filler's name: untrusted text from an order source, which is neither unique nor an identity."""

from unicodedata import normalize

from fadebreaker.common.redaction import escape_control_characters, redact_urls

MAX_NAME_LENGTH = 64
_MAX_INPUT_LENGTH = 2048  # bounds the cost of redaction


def sanitize_name(text: str) -> str:
    """Return one printable line without credentials. It still needs the escaping of HTML, CSV or Slack."""
    words = normalize("NFC", text[:_MAX_INPUT_LENGTH]).split()
    # Redaction precedes truncation, which could remove the part that identifies a credential.
    name = redact_urls(escape_control_characters(" ".join(words)))
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 3] + "..."


def format_filler_label(display_id: str, name: str | None) -> str:
    """The id always follows the name, so that no filler can pass for another by choosing its name."""
    return f"{name} ({display_id})" if name and name != display_id else display_id
