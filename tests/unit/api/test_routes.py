"""What every route has to declare."""

import importlib
import pkgutil
import re

import pytest
from fastapi import APIRouter

from agentd import api
from agentd.api import audit
from agentd.api.app import create_app

MODULES = [
    importlib.import_module(m.name) for m in pkgutil.iter_modules(api.__path__, "agentd.api.")
]
ROUTES = [
    route for module in MODULES if hasattr(module, "router") for route in module.router.routes
]
WORKERS = {route.name for route in ROUTES if route.path.startswith("/cluster/worker/")}


def names(declared):
    return {route.name for route in ROUTES if audit.class_of(route) is declared}


def using(method):
    return {route.name for route in ROUTES if method in route.methods}


def test_a_route_that_does_not_say_how_it_is_audited_is_refused(monkeypatch):
    monkeypatch.setattr(audit, "router", router := APIRouter())

    @router.get("/new")
    async def get_new() -> None: ...

    with pytest.raises(TypeError, match="get_new"):
        create_app()
    audit.read(get_new)
    create_app()


def test_only_routes_that_change_nothing_go_unrecorded():
    reading = {route.name for route in ROUTES if not audit.class_of(route).changes_state}
    posted = {"get_diff", "get_turn_diff", "get_policy", "wait_for_answer", "dry_run_team"}
    posted |= {"find_jobs", "wait_for_jobs"}
    assert reading == using("GET") | posted | WORKERS | {
        "begin_oidc",
        "finish_oidc",
        "deliver_to_trigger",
    }


def test_only_signing_in_triggers_and_the_worker_need_no_caller_and_no_two_routes_have_one_name():
    anonymous = {route.name for route in ROUTES if audit.class_of(route) is audit.anonymous}
    assert anonymous - WORKERS == {
        "get_sign_in_methods",
        "begin_oidc",
        "finish_oidc",
        "deliver_to_trigger",
    }
    assert len({route.name for route in ROUTES}) == len(ROUTES)


def test_only_stopping_and_revoking_go_ahead_without_a_record():
    stopping = {"stop_session", "signal_session", "shut_down", "deny", "revert_home_changes"}
    stopping |= {"cancel_turns", "cancel_jobs", "sleep_conversation", "suspend_person"}
    stopping |= {"pause_schedule"}
    granting = {"remove_budget", "remove_person"}  # the latter only with a transfer
    assert names(audit.revocation) == (using("DELETE") - granting) | stopping


def test_no_description_only_repeats_the_name_of_its_route():
    def new_words(route):
        return set(re.findall(r"[a-z]{4,}", route.description.lower())) - set(route.name.split("_"))

    assert len(ROUTES) >= 93
    assert [route.name for route in ROUTES if len(new_words(route)) < 3] == []
