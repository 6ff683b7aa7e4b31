"""A colleague's saved grant is checked again on what was really opened."""

import os
from types import SimpleNamespace

import pytest

from agentd.errors import Forbidden
from agentd.people.callers import Caller
from agentd.protocol.options import Option
from agentd.protocol.sessions import StartSession
from agentd.sessions.grants import Grants


def test_a_link_that_came_after_the_first_check_lends_no_private_folder(tmp_path):
    shared, private = tmp_path / "shared", tmp_path / "private"
    bob = SimpleNamespace(uid=2, toolchains=())
    caller, saver = Caller(bob, False, 2, "bob"), Caller(None, True, 0, "root")

    class OnlyBobHasPrivate(Grants):
        def check(self, caller, path, access, *_):
            if (real := os.path.realpath(path)) == str(private) and caller.uid != bob.uid:
                raise Forbidden("not_your_folder", real, "")
            return SimpleNamespace(path=real), SimpleNamespace(target=real, access=access)

    def start():
        request, defaults = StartSession(read=(str(shared),)), {Option("read", str(shared)): saver}
        ctx = SimpleNamespace(
            caller=caller, person=bob, project=None, request=request, defaults=defaults, live=None
        )
        spec = SimpleNamespace(grants=[], steps=[], resources=None)
        OnlyBobHasPrivate(None, None).add_requested(ctx, spec)
        return [bind.target for bind in spec.grants]

    assert start() == [str(shared)]
    shared.symlink_to(private)
    with pytest.raises(Forbidden):
        start()
