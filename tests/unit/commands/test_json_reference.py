from fadebreaker.cli.app import COMMANDS
from tests.support.json_reference import PAGE, generate_page, get_document_types, read_descriptions


def test_json_reference_matches_response_structs():
    assert PAGE.read_text() == generate_page(), "run `python -m tests.support.json_reference`"


def test_json_reference_describes_every_field():
    descriptions = read_descriptions(generate_page())

    assert ("RunReport", "outcome") in descriptions
    assert [field for field, description in descriptions.items() if not description] == []


def test_json_reference_covers_every_command():
    assert get_document_types().keys() == COMMANDS.keys() - {"completion"}
