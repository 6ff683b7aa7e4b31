BEGIN TRANSACTION;
CREATE TABLE account_groups (
    account INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    PRIMARY KEY (account, group_id)
);
CREATE TABLE account_members (
    account INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    manager INTEGER NOT NULL,
    PRIMARY KEY (account, person)
);
CREATE TABLE accounts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    agent TEXT,  -- NULL if it holds only providers' keys
    everyone INTEGER NOT NULL,  -- whether it is open to those who are not its members
    keeper INTEGER REFERENCES people,  -- who signed it in; NULL until somebody has
    search_path TEXT NOT NULL DEFAULT '[]'  -- JSON: where the keeper's install of the CLI is
);
CREATE TABLE budgets (
    scope TEXT NOT NULL,
    holder INTEGER NOT NULL,  -- a uid, or the id of a project or an account; none is used twice
    period TEXT NOT NULL,
    unit TEXT NOT NULL,
    amount REAL NOT NULL,
    locked INTEGER NOT NULL,  -- an administrator set it, and only one may change it
    PRIMARY KEY (scope, holder, period, unit)
) WITHOUT ROWID;
CREATE TABLE checkpoints (
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    project INTEGER NOT NULL,
    person INTEGER NOT NULL,
    place TEXT NOT NULL,
    occasion TEXT NOT NULL,
    began_at REAL NOT NULL,
    taken_at REAL NOT NULL,
    files INTEGER NOT NULL,
    tree TEXT NOT NULL,
    outcome TEXT, origin TEXT NOT NULL DEFAULT '', git_dir TEXT, ended_at REAL, last_change REAL, idle_after INTEGER NOT NULL DEFAULT 0,  -- of an undo: the tree with just its own changes made
    PRIMARY KEY (session, number)
);
INSERT INTO "checkpoints" VALUES('06140fb5d511',1,1,70001,'project1','start',1.79869888854244589808e+09,1.79869888864017868045e+09,1,'290fba3bbbf2401dc5365284f966e9c02b843534e63eb188e624b9c6e2d07650',NULL,'06140fb5d511',NULL,NULL,NULL,0);
INSERT INTO "checkpoints" VALUES('06140fb5d511',2,1,70001,'project1','end',1.79869888911838793753e+09,1.79869888916822171214e+09,1,'55c93b8e6804d778442d4191d4d1b810ce797f45acb7a31b51516f498207a6b6',NULL,'06140fb5d511',NULL,NULL,NULL,0);
CREATE TABLE cluster_draining (since REAL NOT NULL);
CREATE TABLE cluster_tickets (
    id TEXT PRIMARY KEY,
    job TEXT UNIQUE,  -- null once the job has ended, until the ticket is withdrawn
    uid INTEGER NOT NULL,
    due REAL NOT NULL DEFAULT 0,  -- when the worker is next told of it
    cancelled TEXT  -- JSON: why its running job is to stop
);
CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL,
    name TEXT NOT NULL,
    session TEXT NOT NULL,  -- its latest
    record TEXT NOT NULL,  -- JSON
    UNIQUE (name, uid)
);
CREATE TABLE daily_spend (
    scope TEXT NOT NULL,
    holder INTEGER NOT NULL,
    day TEXT NOT NULL,
    tokens REAL NOT NULL,  -- a sum of integers could overflow, and raise
    cost REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    PRIMARY KEY (scope, holder, day)
) WITHOUT ROWID;
CREATE TABLE default_accounts (
    person INTEGER REFERENCES people,  -- NULL for the daemon's default
    account INTEGER REFERENCES accounts ON DELETE CASCADE  -- NULL if the person has opted out
);
CREATE TABLE file_suspensions (person INTEGER PRIMARY KEY REFERENCES people);
CREATE TABLE group_members (
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    PRIMARY KEY (group_id, person)
);
CREATE TABLE group_roles (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    role TEXT NOT NULL,
    PRIMARY KEY (project, group_id)
);
CREATE TABLE groups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    limits TEXT NOT NULL DEFAULT '{}'  -- JSON: agentd.settings.schema.OwnLimits
);
CREATE TABLE guest_calls (
    turn TEXT PRIMARY KEY,  -- the session that answers
    caller TEXT NOT NULL,  -- the id of a conversation, or of a session that is in none
    crew TEXT NOT NULL,
    deadline REAL NOT NULL
);
CREATE TABLE guests (
    crew INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    guest INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (crew, guest)
);
CREATE TABLE identities (
    person INTEGER PRIMARY KEY REFERENCES people,
    email TEXT UNIQUE COLLATE NOCASE,  -- the invitation
    issuer TEXT,  -- NULL, with subject, until the invitation is used
    subject TEXT,
    UNIQUE (issuer, subject)
);
CREATE TABLE job_attempts (
    job TEXT NOT NULL,
    number INTEGER NOT NULL,
    attempt TEXT NOT NULL,  -- JSON
    PRIMARY KEY (job, number)
);
CREATE TABLE job_batches (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL REFERENCES people,
    actor TEXT NOT NULL,
    is_limited INTEGER NOT NULL,  -- it was submitted with a token that is limited to projects
    key TEXT,
    name TEXT,
    summary TEXT NOT NULL,
    parallel INTEGER,
    after_any INTEGER NOT NULL,
    submitted_at REAL NOT NULL,
    spec TEXT NOT NULL,  -- JSON: a JobSpec
    UNIQUE (uid, key)
);
CREATE TABLE job_needs (
    batch TEXT NOT NULL REFERENCES job_batches ON DELETE CASCADE,
    job TEXT NOT NULL,
    UNIQUE (batch, job)
);
CREATE TABLE job_totals (
    uid INTEGER NOT NULL,
    project_id INTEGER NOT NULL,  -- 0 for jobs in no project of this host
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (uid, project_id, state)
) WITHOUT ROWID;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    batch TEXT NOT NULL REFERENCES job_batches,
    uid INTEGER NOT NULL,
    project_id INTEGER,
    project TEXT,
    repo TEXT,
    token TEXT,  -- the id of the token that submitted it, or else of one that retried it
    needed_token TEXT,  -- it starts only while this one lasts
    waiting REAL NOT NULL,  -- its share of a waiting batch's jobs and of those that it waits for
    state TEXT NOT NULL DEFAULT 'queued',
    due REAL,  -- when it may start; null while it waits for other jobs, or for its batch's turn
    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,  -- since it was last queued by a person
    host TEXT,
    started_at REAL,
    ended_at REAL,
    size INTEGER NOT NULL,  -- bytes: its artifacts, and its share of the batch's row
    fault TEXT NOT NULL DEFAULT 'null',  -- JSON
    results TEXT NOT NULL DEFAULT '[]'  -- JSON: an AttemptResult for each
);
CREATE TABLE last_changes (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    at REAL NOT NULL
);
INSERT INTO "last_changes" VALUES('06140fb5d511',1.7986988891136755943e+09);
CREATE TABLE lease_holds (
    token TEXT NOT NULL,
    session TEXT NOT NULL,
    project TEXT NOT NULL,
    path TEXT NOT NULL,
    kind TEXT NOT NULL,
    PRIMARY KEY (token, path, kind)
);
CREATE TABLE lease_journal (
    project TEXT NOT NULL,
    path TEXT NOT NULL,
    is_folder INTEGER NOT NULL,
    format INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (project, path, is_folder)
);
CREATE TABLE members (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    role TEXT NOT NULL,
    PRIMARY KEY (project, person)
);
INSERT INTO "members" VALUES(1,70002,'editor');
INSERT INTO "members" VALUES(1,70003,'reader');
CREATE TABLE notifications (
    person INTEGER NOT NULL,  -- a uid, or 0
    channel TEXT NOT NULL,
    id TEXT NOT NULL,
    notification TEXT NOT NULL,  -- JSON: agentd.features.notifications.kinds.Notification
    waiting TEXT,  -- the session whose wait it tells of
    due REAL,  -- NULL once a wait has been told: the row then keeps it from being told again
    attempts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (person, channel, id)
);
CREATE TABLE people (
    uid INTEGER PRIMARY KEY,
    gid INTEGER NOT NULL,
    name TEXT NOT NULL,
    login TEXT,
    login_uid INTEGER,
    admin INTEGER NOT NULL,
    git_name TEXT NOT NULL,
    git_email TEXT NOT NULL,
    toolchains TEXT,  -- JSON array; NULL until the person has chosen
    removed_at REAL
, suspended INTEGER NOT NULL DEFAULT 0, unsuspended_at REAL);
INSERT INTO "people" VALUES(70001,70001,'alice','42001',42001,0,'alice','alice@example.org',NULL,NULL,0,NULL);
INSERT INTO "people" VALUES(70002,70002,'bob','42002',42002,0,'bob','bob@example.org',NULL,NULL,0,NULL);
INSERT INTO "people" VALUES(70003,70003,'carol','42003',42003,0,'carol','carol@example.org',NULL,NULL,0,NULL);
CREATE TABLE person_limits (
    person INTEGER PRIMARY KEY REFERENCES people,
    limits TEXT NOT NULL  -- JSON, as for a group
);
CREATE TABLE project_customs (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    record TEXT NOT NULL  -- JSON: agentd.projects.customs.Customs
, owner_reads_since REAL);
INSERT INTO "project_customs" VALUES(1,'{"prompts": {"": "Be brief."}, "skills": {}, "instructions": null, "protect": [], "unprotect": [], "hide": [], "owner_reads": false}',NULL);
CREATE TABLE project_defaults (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER REFERENCES people ON DELETE CASCADE,
    options TEXT NOT NULL
);
CREATE TABLE project_hosts (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    rule TEXT NOT NULL,
    PRIMARY KEY (project, rule)
);
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    owner INTEGER NOT NULL REFERENCES people,
    path TEXT NOT NULL UNIQUE,
    folder_inode TEXT NOT NULL,  -- text, as an inode number may not fit a signed integer
    folder_uid INTEGER NOT NULL
, clone_of TEXT);
INSERT INTO "projects" VALUES(1,'project1','code',70001,'/srv/example/folder2','15348812',42001,NULL);
CREATE TABLE schedule_runs (
    number INTEGER PRIMARY KEY,
    schedule TEXT NOT NULL REFERENCES schedules ON DELETE CASCADE,
    run TEXT NOT NULL  -- JSON: a RunInfo
);
CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    authority TEXT NOT NULL,  -- JSON: who last put it into effect, and with which token
    projects TEXT NOT NULL,  -- JSON: an array of ids, some of which may have been removed since
    repos TEXT NOT NULL,  -- JSON
    cron TEXT,
    timezone TEXT NOT NULL,
    overlap TEXT NOT NULL,
    catch_up INTEGER NOT NULL,
    state TEXT NOT NULL,
    note TEXT,
    summary TEXT NOT NULL,
    created_at REAL NOT NULL,
    due REAL,  -- its first time that has not been dealt with; null unless it is active
    planned_at REAL,  -- when that was worked out
    last_batch TEXT,  -- of its latest run that no trigger began
    jobs TEXT NOT NULL,  -- JSON: a SubmitJobs, without projects and repositories
    UNIQUE (uid, name)
);
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    uid INTEGER NOT NULL REFERENCES people,
    started_at REAL NOT NULL,
    ended_at REAL,
    record TEXT NOT NULL  -- JSON: agentd.sessions.records.Record
);
INSERT INTO "sessions" VALUES('866c0dcf5666','failed',70002,1.79869888833390665057e+09,1.79869888840410804744e+09,'{"id": "866c0dcf5666", "name": "failed", "purpose": "exec", "person": "bob", "uid": 70002, "gid": 70002, "actor": "root", "project": "project1", "project_id": 1, "request": {"project": "project1", "cwd": "/", "name": "failed", "env": {}, "terminal": false}, "read_only": false, "cwd": "/srv/example/folder2", "pid": 14174, "born": "cb62953a-2c62-4dc5-9588-6d5cef268d22:388734", "started_at": 1798698888.3339067, "cgroups": ["/sys/fs/cgroup/unified/agentd-dd958f78/866c0dcf5666", "/sys/fs/cgroup/cpu/agentd-dd958f78/866c0dcf5666", "/sys/fs/cgroup/memory/process_api/e40585c5b57e5afb51ddee145fe00370/agentd-dd958f78/866c0dcf5666", "/sys/fs/cgroup/pids/agentd-dd958f78/866c0dcf5666"], "namespaces": true, "hostname": "project1", "may_set_gid": false, "one_shot": false, "deadline": null, "ended_at": 1798698888.404108, "exit_code": 3, "ended_by": null, "resumable": false, "limits_hit": [], "notices": [], "held": [], "asked": null, "notes": {"turn": "writer", "budget": {"idle": null, "max_tokens": null}, "paying": {"account_id": null, "unmetered": false, "repo": null}, "place": "project1", "git": {"target": "/srv/example/folder2", "own_ignores": "", "guarded": [], "covered": [], "held": {"needs_trust": [], "held": [], "ignored": [".claude/worktrees"]}, "own_attributes": ""}, "network": {"mode": "allowlist", "sources": {}, "mirrors": [], "transparent": true}, "holding": {"checkout": "/srv/example/folder2", "target": "/srv/example/folder2", "guarded": [], "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".claude/scheduled_tasks.json", ".claude/workflows/", ".claude/commands/**/*.md", ".claude/skills/*/SKILL.md", ".claude/skills/*/.claude-plugin", ".claude/skills/*/.mcp.json", ".claude/skills/*/hooks/hooks.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".codex/hooks/", ".codex/agents/", ".agents/plugins/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".gemini/hooks/", ".gemini/commands/", ".gemini/system.md", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", "tui.json", "tui.jsonc", ".opencode/tui.json", ".opencode/tui.jsonc", ".opencode/cli.json", ".opencode/mode/", ".opencode/modes/", ".opencode/command/", ".opencode/commands/", ".opencode/skill/**/SKILL.md", ".opencode/skills/**/SKILL.md", ".agents/skills/**/SKILL.md", ".claude/skills/**/SKILL.md", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", ".pi/prompts/", ".pi/themes/"], "mount_points": {}, "skipped": [".claude/worktrees"], "ignored": [".claude/worktrees"], "repository": null, "git_dir": null, "known": []}, "submodule_pointers": {}, "folder": {"target": "/srv/example/folder2", "rules": {"protect": {}, "unprotect": [".claude/worktrees/"], "hide": [], "inner_projects": [], "hide_secrets": false, "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".claude/scheduled_tasks.json", ".claude/workflows/", ".claude/commands/**/*.md", ".claude/skills/*/SKILL.md", ".claude/skills/*/.claude-plugin", ".claude/skills/*/.mcp.json", ".claude/skills/*/hooks/hooks.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".codex/hooks/", ".codex/agents/", ".agents/plugins/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".gemini/hooks/", ".gemini/commands/", ".gemini/system.md", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", "tui.json", "tui.jsonc", ".opencode/tui.json", ".opencode/tui.jsonc", ".opencode/cli.json", ".opencode/mode/", ".opencode/modes/", ".opencode/command/", ".opencode/commands/", ".opencode/skill/**/SKILL.md", ".opencode/skills/**/SKILL.md", ".agents/skills/**/SKILL.md", ".claude/skills/**/SKILL.md", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", ".pi/prompts/", ".pi/themes/"], "dotenv_files": [], "dotenv_variables": [], "composed": {}, "kept": {}, "skills": null, "skill_paths": [], "read_only": false, "held_folders": {}, "held_configs": {}}, "in_repository": [], "redirects": {}}}, "housekeeping": false, "stopped_by": null, "owner_reads_since": null, "token": null, "token_projects": null}');
INSERT INTO "sessions" VALUES('06140fb5d511','stopped',70001,1.79869888853973436352e+09,1.79869888909101080889e+09,'{"id": "06140fb5d511", "name": "stopped", "purpose": "run", "person": "alice", "uid": 70001, "gid": 70001, "actor": "root", "project": "project1", "project_id": 1, "request": {"project": "project1", "cwd": "/", "name": "stopped", "argv": ["sleep", "600"], "env": {"LANG": "C.UTF-8"}, "search_path": ["/usr/bin", "/bin"]}, "read_only": false, "cwd": "/srv/example/folder2", "pid": 14195, "born": "cb62953a-2c62-4dc5-9588-6d5cef268d22:388778", "started_at": 1798698888.5397344, "cgroups": ["/sys/fs/cgroup/unified/agentd-dd958f78/06140fb5d511", "/sys/fs/cgroup/cpu/agentd-dd958f78/06140fb5d511", "/sys/fs/cgroup/memory/process_api/e40585c5b57e5afb51ddee145fe00370/agentd-dd958f78/06140fb5d511", "/sys/fs/cgroup/pids/agentd-dd958f78/06140fb5d511"], "namespaces": true, "hostname": "project1", "may_set_gid": false, "one_shot": false, "deadline": null, "ended_at": 1798698889.0910108, "exit_code": 143, "ended_by": "stop", "resumable": false, "limits_hit": [], "notices": [], "held": [], "asked": null, "notes": {"turn": "writer", "budget": {"idle": null, "max_tokens": null}, "paying": {"account_id": null, "unmetered": false, "repo": null}, "place": "project1", "git": {"target": "/srv/example/folder2", "own_ignores": "", "guarded": [], "covered": [], "held": {"needs_trust": [], "held": [], "ignored": [".claude/worktrees"]}, "own_attributes": ""}, "network": {"mode": "allowlist", "sources": {}, "mirrors": [], "transparent": true}, "holding": {"checkout": "/srv/example/folder2", "target": "/srv/example/folder2", "guarded": [], "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".claude/scheduled_tasks.json", ".claude/workflows/", ".claude/commands/**/*.md", ".claude/skills/*/SKILL.md", ".claude/skills/*/.claude-plugin", ".claude/skills/*/.mcp.json", ".claude/skills/*/hooks/hooks.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".codex/hooks/", ".codex/agents/", ".agents/plugins/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".gemini/hooks/", ".gemini/commands/", ".gemini/system.md", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", "tui.json", "tui.jsonc", ".opencode/tui.json", ".opencode/tui.jsonc", ".opencode/cli.json", ".opencode/mode/", ".opencode/modes/", ".opencode/command/", ".opencode/commands/", ".opencode/skill/**/SKILL.md", ".opencode/skills/**/SKILL.md", ".agents/skills/**/SKILL.md", ".claude/skills/**/SKILL.md", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", ".pi/prompts/", ".pi/themes/"], "mount_points": {}, "skipped": [".claude/worktrees"], "ignored": [".claude/worktrees"], "repository": null, "git_dir": null, "known": []}, "submodule_pointers": {}, "folder": {"target": "/srv/example/folder2", "rules": {"protect": {}, "unprotect": [".claude/worktrees/"], "hide": [], "inner_projects": [], "hide_secrets": false, "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".claude/scheduled_tasks.json", ".claude/workflows/", ".claude/commands/**/*.md", ".claude/skills/*/SKILL.md", ".claude/skills/*/.claude-plugin", ".claude/skills/*/.mcp.json", ".claude/skills/*/hooks/hooks.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".codex/hooks/", ".codex/agents/", ".agents/plugins/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".gemini/hooks/", ".gemini/commands/", ".gemini/system.md", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", "tui.json", "tui.jsonc", ".opencode/tui.json", ".opencode/tui.jsonc", ".opencode/cli.json", ".opencode/mode/", ".opencode/modes/", ".opencode/command/", ".opencode/commands/", ".opencode/skill/**/SKILL.md", ".opencode/skills/**/SKILL.md", ".agents/skills/**/SKILL.md", ".claude/skills/**/SKILL.md", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", ".pi/prompts/", ".pi/themes/"], "dotenv_files": [], "dotenv_variables": [], "composed": {}, "kept": {}, "skills": null, "skill_paths": [], "read_only": false, "held_folders": {}, "held_configs": {}}, "in_repository": [], "redirects": {}}}, "housekeeping": false, "stopped_by": "root", "owner_reads_since": null, "token": null, "token_projects": null}');
CREATE TABLE suggestions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    author INTEGER NOT NULL REFERENCES people,
    person TEXT NOT NULL,  -- the author's name, which outlasts their slot
    session TEXT,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    subject TEXT,
    patch TEXT,
    state TEXT NOT NULL,
    created_at REAL NOT NULL,
    decided_by TEXT
);
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,  -- SHA-256 of the token, which has 256 random bits
    person INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    scope TEXT NOT NULL,
    projects TEXT NOT NULL,  -- JSON: an array of ids, or null for all of the person's
    speaks_for TEXT NOT NULL,  -- JSON: a bot's array of uids
    parent TEXT REFERENCES tokens ON DELETE CASCADE,  -- the token with which it was made
    created_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    maker INTEGER REFERENCES people  -- the administrator whose rights it took, unless that is root
);
CREATE TABLE transcript_events (
    transcript TEXT NOT NULL,
    number INTEGER NOT NULL,
    time REAL NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL,  -- JSON, as clients get it
    PRIMARY KEY (transcript, number)
);
CREATE TABLE transcripts (
    id TEXT PRIMARY KEY,  -- of a conversation, or of a session that is in none
    uid INTEGER NOT NULL,
    last INTEGER NOT NULL,  -- the number of its latest event, which may be gone
    size INTEGER NOT NULL,  -- of its events, in bytes
    received INTEGER NOT NULL,  -- how many reports on its latest session the host has delivered
    updated_at REAL NOT NULL
);
CREATE TABLE tries (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    destination TEXT NOT NULL,
    verdict TEXT NOT NULL,
    run TEXT NOT NULL,
    wanted TEXT NOT NULL,
    count INTEGER NOT NULL,
    last REAL NOT NULL,
    PRIMARY KEY (session, destination, verdict, run)
) WITHOUT ROWID;
CREATE TABLE trigger_deliveries (
    schedule TEXT NOT NULL REFERENCES triggers ON DELETE CASCADE,
    digest BLOB NOT NULL,
    expires_at REAL,  -- null if its signature covers no time
    PRIMARY KEY (schedule, digest)
) WITHOUT ROWID;
CREATE TABLE triggers (
    schedule TEXT PRIMARY KEY REFERENCES schedules ON DELETE CASCADE,
    secret TEXT NOT NULL,
    writable INTEGER NOT NULL,
    authority TEXT NOT NULL,  -- JSON: who got the secret
    undated INTEGER NOT NULL DEFAULT 0  -- how many of its deliveries never expire
);
CREATE TABLE trust (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (project, person, name)
);
CREATE TABLE turns (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    state TEXT NOT NULL,
    key TEXT,
    first_event INTEGER NOT NULL,
    session TEXT,
    checkpoint INTEGER,
    message TEXT, token TEXT,  -- JSON, as it was sent and so not masked; NULL once the turn has ended
    PRIMARY KEY (conversation, number),
    UNIQUE (conversation, key)
);
CREATE TABLE usage (
    session TEXT NOT NULL,
    day TEXT NOT NULL,  -- UTC
    run TEXT NOT NULL DEFAULT '',
    provider TEXT NOT NULL DEFAULT '',
    model TEXT NOT NULL DEFAULT '',
    held_by TEXT NOT NULL DEFAULT '',  -- whose key paid: 'person', 'project' or 'account'
    uid INTEGER NOT NULL,
    person TEXT NOT NULL,
    project_id INTEGER,
    project TEXT NOT NULL,
    account_id INTEGER,
    account TEXT,
    unmetered INTEGER NOT NULL DEFAULT 0,  -- whether it ran an agent without a brokered key
    seconds REAL NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0,
    priced INTEGER NOT NULL DEFAULT 0,
    input INTEGER NOT NULL DEFAULT 0,
    cached INTEGER NOT NULL DEFAULT 0,
    output INTEGER NOT NULL DEFAULT 0,
    cache_write INTEGER NOT NULL DEFAULT 0,
    reasoning INTEGER NOT NULL DEFAULT 0,
    cost REAL NOT NULL DEFAULT 0,  -- US dollars, of the calls that are priced
    reported_tokens INTEGER,
    reported_cost REAL,
    PRIMARY KEY (session, day, run, provider, model, held_by)
) WITHOUT ROWID;
INSERT INTO "usage" VALUES('06140fb5d511','2026-12-31','','','','',70001,'alice',1,'project1',NULL,NULL,0,0.551276445388794,0,0,0,0,0,0,0,0,0.0,NULL,NULL);
INSERT INTO "usage" VALUES('866c0dcf5666','2026-12-31','','','','',70002,'bob',1,'project1',NULL,NULL,0,7.0201396942138671875e-02,0,0,0,0,0,0,0,0,0.0,NULL,NULL);
CREATE TABLE webhook_results (
    person INTEGER PRIMARY KEY REFERENCES people,
    sent_at REAL,
    failure TEXT  -- JSON: agentd.protocol.notifications.DeliveryFailure
);
CREATE TABLE worktree_setups (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    command TEXT NOT NULL
);
CREATE TABLE worktrees (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    branch TEXT NOT NULL,
    folder TEXT NOT NULL,  -- from the project's top
    made_branch INTEGER NOT NULL,
    set_up BLOB,  -- the ignored paths that the set-up command left; NULL until it has succeeded
    PRIMARY KEY (project, branch)
);
CREATE UNIQUE INDEX people_by_name ON people (name) WHERE removed_at IS NULL;
CREATE UNIQUE INDEX people_by_login ON people (login_uid) WHERE removed_at IS NULL;
CREATE INDEX sessions_by_name ON sessions (name, started_at);
CREATE INDEX sessions_by_end ON sessions (ended_at);
CREATE INDEX lease_holds_by_project ON lease_holds (project);
CREATE INDEX suggestions_by_project ON suggestions (project, state);
CREATE INDEX checkpoints_by_origin ON checkpoints (origin, number);
CREATE INDEX checkpoints_by_place ON checkpoints (project, place, taken_at);
CREATE UNIQUE INDEX project_defaults_by_person ON project_defaults (project, coalesce(person, -1));
CREATE INDEX conversations_by_session ON conversations (session);
CREATE INDEX open_turns ON turns (conversation, number) WHERE message IS NOT NULL;
CREATE INDEX transcripts_by_uid ON transcripts (uid);
CREATE INDEX messages ON transcript_events (transcript, number) WHERE type = 'message';
CREATE INDEX usage_by_day ON usage (day, uid);
CREATE UNIQUE INDEX default_accounts_by_person ON default_accounts (coalesce(person, -1));
CREATE INDEX group_members_by_person ON group_members (person);
CREATE TRIGGER removed_people_leave_groups AFTER UPDATE OF removed_at ON people
WHEN new.removed_at IS NOT NULL
BEGIN
    DELETE FROM group_members WHERE person = new.uid;
END;
CREATE INDEX sessions_by_person ON sessions (uid, ended_at);
CREATE INDEX sessions_by_project ON sessions (json_extract(record, '$.project_id'), ended_at);
CREATE INDEX conversations_by_project ON conversations (json_extract(record, '$.project_id'));
CREATE UNIQUE INDEX notifications_by_wait ON notifications (waiting, channel);
CREATE INDEX tokens_by_person ON tokens (person);
CREATE INDEX tokens_by_parent ON tokens (parent);
CREATE INDEX jobs_by_batch ON jobs (batch, state, due);
CREATE INDEX jobs_by_person ON jobs (uid, state);
CREATE INDEX jobs_by_project ON jobs (project_id, state);
CREATE INDEX jobs_by_person_in_project ON jobs (uid, project_id, state);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_due ON jobs (uid, due) WHERE state = 'queued' AND due IS NOT NULL;
CREATE INDEX jobs_waiting ON jobs (uid, waiting) WHERE state = 'queued' AND waiting > 0;
CREATE INDEX jobs_ended ON jobs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX job_needs_by_job ON job_needs (job);
CREATE INDEX job_totals_queued ON job_totals (uid) WHERE state = 'queued' AND jobs > 0;
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO job_totals VALUES (new.uid, coalesce(new.project_id, 0), new.state, 1, new.size)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1, size = size + new.size;
END;
CREATE TRIGGER job_changed AFTER UPDATE OF project_id, state, size ON jobs BEGIN
    UPDATE job_totals SET jobs = jobs - 1, size = size - old.size
    WHERE uid = old.uid AND project_id = coalesce(old.project_id, 0) AND state = old.state;
    INSERT INTO job_totals VALUES (new.uid, coalesce(new.project_id, 0), new.state, 1, new.size)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1, size = size + new.size;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE job_totals SET jobs = jobs - 1, size = size - old.size
    WHERE uid = old.uid AND project_id = coalesce(old.project_id, 0) AND state = old.state;
END;
CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;
CREATE INDEX schedules_planned ON schedules (planned_at);
CREATE INDEX schedule_runs_by_schedule ON schedule_runs (schedule);
CREATE INDEX trigger_deliveries_expiring ON trigger_deliveries (expires_at)
WHERE expires_at IS NOT NULL;
CREATE INDEX cluster_tickets_due ON cluster_tickets (uid, due);
CREATE INDEX jobs_by_project_name ON jobs (project, project_id, state);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('projects',1);
COMMIT;
PRAGMA user_version = 33;
