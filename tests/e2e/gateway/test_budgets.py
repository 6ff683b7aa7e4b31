import csv
import json
from datetime import UTC, datetime, timedelta

import pytest

from agentd.errors import AgentdError
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.logins import AddAccount
from agentd.protocol.people import AddPerson
from agentd.protocol.secrets import Scope
from agentd.protocol.usage import Grouping
from tests.rig import gated
from tests.rig.daemon import eventually, unique
from tests.rig.gated import Shell, set_key, sh
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS

pytestmark = pytest.mark.usefixtures("one_day", "provider")

PER_CALL = INPUT_TOKENS + OUTPUT_TOKENS
SONNET, UNPRICED = "claude-sonnet-4-5", "homemade-1"
COST = (3 * INPUT_TOKENS + 15 * OUTPUT_TOKENS) / 1e6
"""Of one call, at Sonnet's published price."""


def call(model=SONNET):
    return gated.CALL.replace('{"messages"', f'{{"model": "{model}", "messages"')


class Shop:
    """A project with a key, and people who have spent nothing."""

    def __init__(self, daemon):
        self.root = daemon.client()
        self.owner, self.editor, self.stranger = (
            self.root.people.add(AddPerson(unique("spender"))).name for _ in range(3)
        )
        self.project = daemon.add_project("alice", editors=[self.editor])
        daemon.ctl("project", "set", self.project.name, "--owner", self.owner)
        self.name = self.project.name
        set_key(daemon, self.project)

    def account(self):
        """One that the stranger manages."""
        name = self.root.accounts.add(AddAccount(unique("team"), managers=(self.stranger,))).name
        self.root.secrets.set(Scope.ACCOUNT, name, "anthropic", "dummy-account-key")
        return name

    def budget(self, scope, name):
        return next(b for b in self.root.budgets.all() if (b.scope, b.holder) == (scope, name))


@pytest.fixture
def shop(team):
    return Shop(team)


def test_usage_has_the_cost_by_model_account_and_key_and_an_unknown_price_is_not_zero(team, shop):
    account = shop.account()
    sh(team, shop.owner, shop.project, f"{call()}; {call()}; {call(UNPRICED)}")
    sh(team, shop.editor, shop.project, call(), account=account)

    def costs(key):
        return {row[key]: row["cost"] for row in team.json("usage", "--by", key, "-p", shop.name)}

    assert costs("model") == {SONNET: pytest.approx(3 * COST), UNPRICED: None}
    assert costs("account") == {account: pytest.approx(COST), None: None}
    assert costs("holder").keys() == {f"account:{account}", f"project:{shop.name}"}
    table = team.ctl("usage", "--by", "person", "-p", shop.name)
    assert "$0.0012+unknown" in table.stdout and "1 of the calls is unknown" in table.stderr
    lines = team.ctl("usage", "--by", "model", "-p", shop.name, "--csv").stdout.splitlines()
    assert [(row["model"], row["cost"]) for row in csv.DictReader(lines)] == [
        (SONNET, "0.0018"),
        (UNPRICED, ""),
    ]
    labels = f'account="{account}",model="{SONNET}",person="{shop.editor}",project="{shop.name}"'
    metrics = team.ctl("metrics").stdout
    assert f"agentd_cost_dollars_total{{{labels}}} 0.0006" in metrics
    output = labels.replace(",model", ',kind="output",model')
    assert f"agentd_tokens_total{{{output}}} {OUTPUT_TOKENS}.0" in metrics


def test_whoever_pays_sees_what_for_and_nobody_else_does(team, shop):
    sh(team, shop.owner, shop.project, call())
    sh(team, shop.editor, shop.project, call())
    sh(team, shop.editor, shop.project, call(), account=shop.account())

    def seen_by(person):
        return {row.person: row.calls for row in team.client(person).usage.sums([Grouping.PERSON])}

    assert seen_by(shop.owner) == {shop.owner: 1, shop.editor: 2}
    assert seen_by(shop.editor) == {shop.editor: 2}
    assert seen_by(shop.stranger) == {shop.editor: 1}
    # A project that takes the name has not paid for the old one's calls.
    shop.root.projects.remove(shop.name)
    team.ctl("project", "add", shop.name, shop.project.path, "--owner", shop.stranger)
    assert seen_by(shop.stranger) == {shop.editor: 1}


def test_usage_covers_the_days_that_are_asked_for(team, shop):
    sh(team, shop.editor, shop.project, call())
    today = datetime.now(UTC).date()

    def calls(**span):
        return sum(row.calls for row in shop.root.usage.sums(project=shop.name, **span))

    assert calls(since=today, until=today) == calls(days=10**9) == 1
    assert calls(until=today - timedelta(1)) == 0
    assert team.json("usage", "-p", shop.name, "--since", "2001-01-01")[0]["calls"] == 1
    assert "after its last day" in team.refused(
        "usage", "--since", "today", "--until", "2001-01-01"
    )


def test_a_mistyped_name_or_a_time_of_day_does_not_pass_for_an_answer(team, shop):
    sh(team, shop.editor, shop.project, call())
    asked = "usage", "-p", shop.name, "--model", "sonnet", "--since", "2001-01-01 14:00"
    assert team.ctl(*asked, person=shop.owner).stderr.splitlines() == [
        "agentctl: usage is kept by the UTC day, so all of 2001-01-01 is counted",
        f"agentctl: you can see no usage of the model 'sonnet' in these days, only of {SONNET}",
    ]
    assert "nobody called 'bbo'" in team.ctl("audit", "--person", "bbo").stderr


@pytest.mark.parametrize("scope", Scope)
def test_a_budget_warns_refuses_with_a_remedy_and_is_raised_while_sessions_run(team, shop, scope):
    account, root = shop.account(), shop.root
    name = {Scope.PERSON: shop.editor, Scope.PROJECT: shop.name, Scope.ACCOUNT: account}[scope]
    colleague = shop.editor if scope is Scope.PERSON else shop.owner
    events = root.daemon.events()
    with (
        Shell(team, shop.editor, shop.project, account=account) as first,
        Shell(team, colleague, shop.project, account=account) as second,
    ):
        root.budgets.set(scope, name, Period.MONTHLY, Unit.USD, 5 * COST)
        for shell in (first, second, first, second, first):
            assert "assistant" in shell.run(call())
            root.budgets.all()  # by which the daemon has heard of the call
        assert shop.budget(scope, name).used == pytest.approx(5 * COST)
        for shell in (first, second):
            refusal = shell.run(call())
            assert "money_budget" in refusal and f"{name} ($0.003) is spent" in refusal
        command = f"budget set --{scope} {name} --monthly --usd N"
        assert f"ask an administrator to run `agentctl {command}`" in refusal
        team.ctl(*command.replace("N", "1").split())
        assert "assistant" in first.run(call())
    marks = []
    for event in events:
        if event.type in ("budget.warning", "budget.spent") and event.data["name"] == name:
            marks.append((event.type, round(event.data["used"] / COST)))
            assert shop.editor in event.data["notify"] or scope is not Scope.PERSON
        if event.type == "budget.set" and event.data["limit"] == 1:
            break
    assert marks == [("budget.warning", 4), ("budget.spent", 5)]
    records = root.audit.records(project=shop.name, action="budget.")
    assert [(each.action, round(each.details["used"] / COST)) for each in records] == marks
    assert {each.details["holder"] for each in records} == {name}


def test_a_spent_budget_leaves_other_people_and_other_work_alone(team, shop, provider):
    shop.root.budgets.set(Scope.PERSON, shop.editor, Period.DAILY, Unit.TOKENS, PER_CALL)
    result = team.sh(shop.editor, shop.project, f"{call()}; {call()}; echo; echo went on")
    assert result.stdout.count("assistant") == 1 and result.stdout.endswith("went on\n")
    assert "model calls are refused; ask an administrator" in result.stderr
    assert "is spent" in team.sh(shop.editor, shop.project, "true").stderr
    assert "assistant" in sh(team, shop.owner, shop.project, call()).stdout
    assert len(provider.requests) == 2
    removed = team.ctl("budget", "remove", "--person", shop.editor).stdout
    assert removed == f"removed the daily budget of the person {shop.editor} ({PER_CALL} tokens)\n"
    assert "assistant" in sh(team, shop.editor, shop.project, call()).stdout


def test_a_model_without_a_price_cannot_pass_a_budget_in_dollars(team, shop, provider):
    shop.root.budgets.set(Scope.PROJECT, shop.name, Period.DAILY, Unit.USD, 1)
    assert "unknown_price" in sh(team, shop.editor, shop.project, call(UNPRICED)).stdout
    assert "assistant" in sh(team, shop.editor, shop.project, call()).stdout
    assert [json.loads(request.body)["model"] for request in provider.requests] == [SONNET]


def test_a_new_gateway_neither_forgets_nor_repeats_what_was_spent(team, shop):
    shop.root.budgets.set(Scope.PROJECT, shop.name, Period.DAILY, Unit.USD, 2 * COST)
    with Shell(team, shop.editor, shop.project) as shell:
        assert "assistant" in shell.run(call())
        assert shop.budget(Scope.PROJECT, shop.name).used == pytest.approx(COST)
        gated.kill_gateway(team)
        eventually(lambda: "assistant" in shell.run(call()))
        assert "money_budget" in shell.run(call())
    assert shop.budget(Scope.PROJECT, shop.name).used == pytest.approx(2 * COST)


def test_an_owner_sets_a_budget_but_cannot_lift_an_administrators(team, shop):
    def outcome(person, limit, period=Period.DAILY):
        try:
            budgets = team.client(person).budgets
            return budgets.set(Scope.PROJECT, shop.name, period, Unit.TOKENS, limit).locked
        except AgentdError as error:
            return error.code

    def limits_seen_by(person):
        return [b.limit for b in team.client(person).budgets.all() if b.holder == shop.name]

    assert outcome(shop.stranger, 9) == "no_such_project"
    assert outcome(shop.editor, 9) == "not_owner"
    assert [outcome(shop.owner, limit) for limit in (-1, 0.5, 1e99)] == ["out_of_range"] * 3
    assert outcome(shop.owner, 0) is False
    assert f"ask {shop.owner} to run" in sh(team, shop.editor, shop.project, call()).stdout
    assert "raise it with" in sh(team, shop.owner, shop.project, call()).stdout
    assert outcome(None, 5) is True
    assert outcome(shop.owner, 9) == "not_admin"
    assert "administrator" in team.refused("budget", "remove", "-p", shop.name, person=shop.owner)
    assert outcome(shop.owner, 3, Period.MONTHLY) is False
    assert limits_seen_by(shop.editor) == [5, 3]
    assert limits_seen_by(shop.stranger) == []
