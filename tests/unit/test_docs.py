import re
from pathlib import Path

TOP = Path(__file__).parents[2]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    links = [
        (page, path, anchor)
        for page in (TOP / "README.md", *(TOP / "docs").glob("*.md"))
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text())
    ]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not (target := page.parent / (path or page.name)).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert links and not broken
