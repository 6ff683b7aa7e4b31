"""A request's options, one value at a time, as a command line gives them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from agentd.protocol.defaults import SECRETS, Defaults
from agentd.protocol.sessions import NO_ACCOUNT, StartSession
from agentd.protocol.units import as_size

Options = TypeVar("Options", StartSession, Defaults)

_FLAGS = {
    "allow_hosts": "allow-host",
    "host_ports": "host-port",
    "secrets": "secret",
    "secret_files": "secret-file",
}

# With these, one person could run code in another's home, or send their login elsewhere.
_STEERING = (
    *("PATH", "HOME", "SHELL", "ENV", "BASH*", "ZDOTDIR", "PROMPT_COMMAND", "PS?", "XDG_*", "LD_*"),
    *("GCONV_PATH", "*EDITOR", "VISUAL", "*PAGER", "BROWSER", "GIT_*", "SSH_*", "SSL_*", "*_PROXY"),
    *("NODE_OPTIONS", "NODE_PATH", "NODE_EXTRA_CA_CERTS", "NODE_TLS_*", "BUN_*", "NPM_CONFIG_*"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PERL5*", "RUBYOPT", "*JAVA_*OPTIONS"),
    *("AGENTD_*", "ANTHROPIC_*", "CLAUDE*", "CODEX_*", "OPENAI_*", "GEMINI_*", "GOOGLE_*"),
    *("CODE_ASSIST_*", "SANDBOX*", "OPENCODE_*", "PI_*", "CURSOR_*", "MS_AGENT_*"),
    *("PYTHONUSERBASE", "PYTHONWARNINGS", "PYTHONBREAKPOINT", "PERLLIB", "RUBYLIB", "CLASSPATH"),
    *("LESS*", "*ASKPASS", "OPENSSL_*", "CURL_*", "*_CA_BUNDLE", "SSLKEYLOGFILE", "GH_*"),
    *("PIP_*", "UV_*", "CARGO_HOME", "RUSTC*", "RUSTUP_*", "GOFLAGS", "GOPROXY", "MAKEFILES"),
)


class Option(NamedTuple):
    name: str
    """Of the field."""
    value: Any
    """One item of a list, or a variable as a pair."""

    def __str__(self) -> str:
        """Without a variable's value, which may be private."""
        if self == ("account", NO_ACCOUNT):
            return "--no-account"
        value = as_size(self.value) if self.name in ("memory", "tmp_size") else self.value
        return f"--{flag_of(self.name)} {value[0] if self.name == 'env' else value}"


def flag_of(name: str) -> str:
    return _FLAGS.get(name, name.replace("_", "-"))


def given(options: StartSession | Defaults) -> Iterator[Option]:
    """Those that differ from the fields' defaults."""
    blank = type(options)()
    for name, value in vars(options).items():
        if isinstance(value, dict):
            yield from (Option(name, pair) for pair in value.items())
        elif isinstance(value, tuple):
            yield from (Option(name, item) for item in value)
        elif value != getattr(blank, name):
            yield Option(name, value)


def added(options: Options, more: Iterable[Option]) -> Options:
    """A list grows, and a variable or a single value is replaced."""
    for name, value in more:
        options = replace(options, **{name: _with(getattr(options, name), value)})
    return options


def _with(present: Any, value: Any) -> Any:
    if isinstance(present, dict):
        return present | dict([value])
    return tuple(dict.fromkeys([*present, value])) if isinstance(present, tuple) else value


def without(options: Options, names: Iterable[str]) -> Options:
    blank = type(options)()
    return replace(options, **{name: getattr(blank, name) for name in names})


def is_personal(option: Option) -> bool:
    """Whether a default is for its saver alone. A secret's name would find the colleague's own."""
    if option.name == "env":
        return any(fnmatchcase(option.value[0].upper(), pattern) for pattern in _STEERING)
    return option.name in SECRETS
