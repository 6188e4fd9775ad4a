"""Paths in the checkout, and functions that read or corrupt files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_files(directory):
    """Return the content of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def truncate_file(path):
    """Keep the first half of the file."""
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])


def flip_bit(path):
    """Flip one bit near the end of the file, which in a safetensors file is tensor data."""
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
