import json

import pytest

from tests.rig import clis, gated
from tests.rig.daemon import Daemon
from tests.rig.scratch import scratch_as_root
from tests.rig.scripted import add_scripted_agent

PROVIDERS = """
[providers]
anthropic = "URL/anthropic"
openai = "URL/openai"
openrouter = { api = "openai", url = "URL/api/v1" }
bedrock = { api = "anthropic", url = "URL/bedrock/anthropic" }
vllm = { api = "openai", url = "URL/vllm", needs_key = false }
local = { api = "anthropic", url = "URL/local", needs_key = false }

[providers.azure]
api = "openai"
url = "URL/azure/openai/v1/"
key_header = "api-key"
query = { api-version = "preview" }
"""
KEY_AND_LOGIN = """
[providers.anthropic.env]
ANTHROPIC_BASE_URL = "{{url}}"
ANTHROPIC_API_KEY = "{{token}}"
[login]
credential = ".scripted-login/credential.json"
config_variable = "SCRIPTED_HOME"
config_folder = ".scripted-login"
"""


@pytest.fixture(scope="session")
def shared_daemon(shared_provider):
    """Here `team` has providers of its own, and a scripted agent that takes a key or a login."""
    settings = gated.pinned_hosts() + PROVIDERS.replace("URL", shared_provider.url)
    with scratch_as_root() as base:
        daemon = add_scripted_agent(Daemon(base, settings))
        with (daemon.config.parent / "profiles/scripted.toml").open("a") as profile:
            profile.write(KEY_AND_LOGIN)
        both = f"grantable = [{json.dumps(str(clis.CACHE))}, "
        daemon.config.write_text(daemon.config.read_text().replace("grantable = [", both))
        try:
            yield daemon.start().add_people()
        finally:
            daemon.close()
