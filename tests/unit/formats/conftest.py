import pytest


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="orders.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(params=["str", "arrow"])
def splitter(request, monkeypatch):
    """Runs a test on the path for small delimited inputs, and on that for large ones."""
    if request.param == "arrow":
        for name in ("_LARGE_INPUT_BYTES", "_LARGE_FILE_BYTES"):
            monkeypatch.setattr(f"fadebreaker.adapters.formats.input_files.{name}", 0)
