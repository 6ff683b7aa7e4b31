"""What is generated from the code, and what keeps a release's promises: `make reference`."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
RELEASED = Path(__file__).parents[1] / "released"
