"""A team of 25 people with 8 projects, which comes from one file."""

import tomli_w

from tests.rig.daemon import LOGINS, Project

PEOPLE = (
    *("alice", "bob", "carol", "dan", "erin", "farid", "grace", "hana", "ivan", "jun", "kofi"),
    *("lena", "mateo", "nia", "omar", "priya", "quinn", "rosa", "sam", "tariq", "uma", "viktor"),
    *("wen", "ximena", "yusuf"),
)
GROUPS = {"developers": PEOPLE[:15], "support": PEOPLE[15:21], "interns": PEOPLE[21:]}
OWNERS = {
    **dict.fromkeys(("shop", "billing", "search"), "alice"),
    **dict.fromkeys(("mobile", "infra", "data"), "bob"),
    **dict.fromkeys(("website", "handbook"), "carol"),
}


class Company:
    """`tables` is the file's content. Nothing of it reaches the daemon before `apply`.

    Developers edit every project, and support reads them. Interns edit only the website. Everybody
    may use the account `company`, which has no key yet.
    """

    def __init__(self, daemon):
        self.daemon = daemon
        self.file = daemon.base / "team.toml"
        self.projects = {
            name: Project(name, daemon.folder(owner, {"README": name}))
            for name, owner in OWNERS.items()
        }
        self.tables = _tables(self.projects)

    def save(self):
        self.file.write_text(tomli_w.dumps(self.tables))
        return self.file

    def apply(self, *options, **more):
        """Save the file, and run `agentctl apply` on it."""
        return self.daemon.ctl("apply", self.save(), *options, **more)


def _tables(folders):
    people = {name: {"login": str(LOGINS.get(name, ""))} for name in PEOPLE}
    people["alice"] |= {"admin": True, "git_name": "Alice Adams"}
    people["bob"] |= {"limits": {"timeout": "8h"}, "budget": {"monthly": {"usd": 300}}}
    people["carol"] |= {"account": "company"}
    groups = {name: {"members": list(members)} for name, members in GROUPS.items()}
    groups["interns"]["limits"] = {"sessions_per_person": 2, "disk": "5G"}
    account = {
        "managers": ["alice"],
        "users": [f"@{name}" for name in GROUPS],
        "budget": {"monthly": {"usd": 2000}},
    }
    projects = {
        name: {
            "path": str(folders[name].path),
            "owner": owner,
            "editors": ["@developers"],
            "readers": ["@support"],
        }
        for name, owner in OWNERS.items()
    }
    projects["shop"] |= {
        "hosts": ["api.example.org", "*.cdn.example.org"],
        "owner_reads": True,
        "prompt": "Run the tests.\nNever edit a migration.\n",
        "defaults": {"timeout": "4h", "env": {"RAILS_ENV": "test"}},
        "budget": {"monthly": {"usd": 500}, "daily": {"tokens": 50_000_000}},
    }
    projects["website"]["editors"].append("@interns")
    projects["handbook"] |= {"kind": "crew", "run": {"prompt": "Name the page."}}
    return {
        "default_account": "company",
        "people": people,
        "groups": groups,
        "accounts": {"company": account},
        "projects": projects,
    }
