"""The templates, and the filters that they use. Every value is escaped unless it is `Markup`."""

import re
import time
from datetime import UTC, datetime

import jinja2
from markupsafe import Markup

from agentd.client import describing
from agentd.client.connection import route
from agentd.console import job_specs, markup
from agentd.console.assets import read_folder
from agentd.protocol.budgets import dollars
from agentd.protocol.conversations import ConversationInfo
from agentd.protocol.text import printable, spelled_out
from agentd.protocol.units import short

templates = jinja2.Environment(
    loader=jinja2.DictLoader(
        {name: text.decode() for name, text in read_folder("templates").items()}
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    # So that no name can reverse the text around it.
    finalize=lambda value: printable(value) if type(value) is str else value,
)


def render(template: str, /, **values: object) -> Markup:
    return Markup(templates.get_template(template).render(values))


def ago(timestamp: float) -> Markup:
    """The page keeps it current, and gives the time in the reader's zone as its title."""
    return Markup('<time datetime="{0}" data-relative>{0}</time>').format(_iso(timestamp))


def clock(timestamp: float) -> Markup:
    """The date and the time, in the reader's zone."""
    return Markup('<time datetime="{0}">{0}</time>').format(_iso(timestamp))


def _iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def count(number: float, noun: str = "") -> str:
    """As in "1,200 calls"."""
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,.0f}"


def label(conversation: ConversationInfo) -> str:
    """Its name, if a person chose that. Otherwise its title says more."""
    is_generated = re.fullmatch(r"chat-([0-9]+|[0-9a-f]{6})", conversation.name)
    return conversation.title if is_generated and conversation.title else conversation.name


def size(amount: int) -> str:
    return short(amount, 1024, (" bytes", " KiB", " MiB", " GiB", " TiB"))


templates.filters |= {"ago": ago, "clock": clock, "dollars": dollars, "label": label}
templates.globals |= {"route": route, "now": time.time}
templates.filters |= {"markdown": markup.markdown, "plain": markup.plain}
templates.filters |= {"diff": markup.diff, "by_file": markup.by_file, "spelled_out": spelled_out}
templates.filters |= {"with_code": markup.with_code, "count": count, "size": size}
templates.globals |= {"describing": describing, "options_of": job_specs.options_of}
