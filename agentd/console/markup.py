"""What agents and people wrote, as HTML that can run nothing and load nothing."""

import re
from collections.abc import Iterable, Sequence

import nh3
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.ruler import StateBase
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape

from agentd.protocol.text import printable, spelled_out

MAX_MARKDOWN = 50_000
"""In characters. A longer text is shown as it was written."""
MAX_STEPS = 12_000
"""Of the parser, for one text. One that needs more is shown as it was written too."""
_STEPS_PER_CHARACTER = 5
"""A table of 1,500 characters could otherwise have 60,000 cells."""
_STEPS_PER_URL = 8

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_BACKTICKED = re.compile("`([^`]+)`")
_ROUTINE = re.compile(r"index |--- |\+\+\+ |(new|deleted) file mode 100644")
_PAGES = {
    "agentctl ps(?: --all)?": '<a href="/">Home</a>',
    "agentctl conversations": '<a href="/chat">Chat</a>',
    "agentctl project list": '<a href="/projects">Projects</a>',
    "agentctl secret set": '<a href="/me">Provider keys</a>',
    "agentctl denials ([0-9a-f]+)": r'<a href="/sessions/\1/access">its Access tab</a>',
}
"""The commands that the daemon's messages advise, and for which the console has a page."""
_TONES = {"+": "added", "-": "removed", "@": "hunk"}
_TAGS = "a blockquote br code em h1 h2 h3 h4 h5 h6 hr li ol p pre s strong table tbody td th thead"

_cleaner = nh3.Cleaner(
    tags={*_TAGS.split(), "tr", "ul", "span"},
    attributes={"*": set(), "a": {"href", "title"}, "ol": {"start"}},
    allowed_classes={"pre": {"diff"}, "span": {*_TONES.values(), "file"}},
    set_tag_attribute_values={"a": {"target": "_blank"}},
    link_rel="noopener noreferrer nofollow",
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
)


def markdown(text: str) -> Markup:
    """HTML in it stays text, and an image becomes a link."""
    tokens = _parse(text) if len(text) <= MAX_MARKDOWN else []
    # The parser drops what is nested deeper than it goes.
    if not tokens or any(token.level >= _parser.options["maxNesting"] - 1 for token in tokens):
        return Markup('<p class="verbatim">{}</p>').format(plain(text))
    html = _parser.renderer.render(tokens, _parser.options, {})
    # Escaped last, as a character reference can stand for a control character.
    return Markup(printable(_cleaner.clean(html)))


def plain(text: str) -> str:
    """A program's output or a person's message, without colour codes and with plain line ends."""
    return printable(_COLOURS.sub("", text).replace("\r\n", "\n"))


def with_code(message: str) -> Markup:
    """One of the daemon's messages, with its `backticked` parts as code, or as links to pages."""
    html = str(escape(printable(message)))
    return Markup(_BACKTICKED.sub(lambda match: _page_or_code(match[1]), html))


def _page_or_code(command: str) -> str:
    for pattern, link in _PAGES.items():
        if match := re.fullmatch(pattern, command):
            return match.expand(link)
    return f"<code>{command}</code>"


def diff(patch: str | Iterable[str]) -> Markup:
    """A unified diff, or its lines, in colour and with invisible characters spelled out."""
    lines = patch.removesuffix("\n").split("\n") if isinstance(patch, str) else patch
    spans, in_header = list[str](), False
    for line in lines:
        # Only in a file's header does "--- " not begin a removed line.
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        is_label = line[:4] == {0: "--- ", 1: "+++ "}.get(len(spans))  # of a diff that is not git's
        tone = "file" if in_header or is_label else _TONES.get(line[:1], "")
        spans.append(f'<span class="{tone}">{escape(spelled_out(line))}\n</span>')
    return Markup(f'<pre class="diff">{"".join(spans)}</pre>')


def by_file(patch: str) -> list[tuple[str, list[str]]]:
    """Each file in a patch of the daemon's: its path, and the lines that say more than that."""
    files = list[tuple[str, list[str]]]()
    for part in filter(None, re.split("(?:^|\n)diff --git ", patch.removesuffix("\n"))):
        header, mark, hunks = part.partition("\n@@")
        paths, *facts = header.split("\n")
        same = re.fullmatch(r"a/(.*) b/\1", paths)
        lines = [fact for fact in facts if not _ROUTINE.match(fact)]
        lines += f"@@{hunks}".split("\n") if mark else []
        files.append((same[1] if same else paths, lines))
    return files


class _TooCostly(Exception):
    pass


class _Tokens(list[Token]):
    """A text's block tokens. Each takes a step, and so does each position that the parser tries."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def step(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise _TooCostly

    def append(self, token: Token) -> None:
        self.step()
        super().append(token)


def _parse(text: str) -> list[Token]:
    steps = min(_STEPS_PER_CHARACTER * (len(text) + 10), MAX_STEPS)
    tokens = _Tokens(steps - _STEPS_PER_URL * text.count("://"))
    state = StateCore(text, _parser, {"tokens": tokens})
    state.tokens = tokens
    try:
        _parser.core.process(state)
    except _TooCostly:
        return []
    return state.tokens


def _step(state: StateBase, *_: object) -> bool:
    """A rule that matches nothing."""
    state.env["tokens"].step()
    return False


def _link(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: object) -> str:
    """Its title is where it leads, whatever its writer gave."""
    return Markup('<a href="{0}" title="{0}">').format(tokens[index].attrs["href"])


def _image(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: object) -> str:
    image = tokens[index]
    link = Markup('<a href="{0}" title="{0}">Image: {1}</a>')
    return link.format(image.attrs["src"], image.content or image.attrs["src"])


def _fence(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: object) -> str:
    code = tokens[index]
    if code.info.strip() in ("diff", "patch"):
        return diff(code.content)
    return Markup("<pre><code>{}</code></pre>").format(code.content)


def _new_parser() -> MarkdownIt:
    # With references, a short text could repeat a long address thousands of times.
    parser = MarkdownIt("gfm-like", {"html": False, "breaks": True}).disable("reference")
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # setup.py is no address
    parser.block.ruler.before("table", "step", _step, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("text", "step", _step)
    for name, rule in {"link_open": _link, "image": _image, "fence": _fence}.items():
        parser.add_render_rule(name, lambda *arguments, rule=rule: str(rule(*arguments)))
    return parser


_parser = _new_parser()
