BEGIN TRANSACTION;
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
    outcome TEXT,  -- of an undo: the tree with just its own changes made
    PRIMARY KEY (session, number)
);
INSERT INTO "checkpoints" VALUES('0c101daa8f9e',1,1,70001,'project1','start',1798209506.98121,1.79820950701113271711e+09,1,'4e191e46e1d4e853ed12094cc22290cf44299eb1',NULL);
INSERT INTO "checkpoints" VALUES('0c101daa8f9e',2,1,70001,'project1','end',1.79820950765513014792e+09,1798209507.66951,1,'4e191e46e1d4e853ed12094cc22290cf44299eb1',NULL);
CREATE TABLE guests (
    crew INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    guest INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (crew, guest)
);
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
);
INSERT INTO "people" VALUES(70001,70001,'alice','42001',42001,0,'alice','alice@example.org',NULL,NULL);
INSERT INTO "people" VALUES(70002,70002,'bob','42002',42002,0,'bob','bob@example.org',NULL,NULL);
INSERT INTO "people" VALUES(70003,70003,'carol','42003',42003,0,'carol','carol@example.org',NULL,NULL);
CREATE TABLE project_customs (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    record TEXT NOT NULL  -- JSON: agentd.projects.customs.Customs
);
INSERT INTO "project_customs" VALUES(1,'{"prompts": {"": "Be brief."}, "skills": {}, "instructions": null, "protect": [], "unprotect": [], "hide": []}');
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
);
INSERT INTO "projects" VALUES(1,'project1','code',70001,'/srv/example/folder2','15433813',42001);
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    uid INTEGER NOT NULL REFERENCES people,
    started_at REAL NOT NULL,
    ended_at REAL,
    record TEXT NOT NULL  -- JSON: agentd.sessions.records.Record
);
INSERT INTO "sessions" VALUES('a5e70c8a9e15','failed',70002,1.7982095066491308212e+09,1.79820950670623803144e+09,'{"id": "a5e70c8a9e15", "name": "failed", "purpose": "exec", "person": "bob", "uid": 70002, "gid": 70002, "actor": "root", "project": "project1", "project_id": 1, "request": {"project": "project1", "cwd": "/", "name": "failed", "env": {}, "terminal": false}, "read_only": false, "cwd": "/srv/example/folder2", "pid": 23510, "born": "6d11bbe7-6ca6-4b4f-bc6c-3ffedbf4b436:927849", "started_at": 1798209506.6491308, "cgroups": ["/sys/fs/cgroup/unified/agentd-5941884c/a5e70c8a9e15"], "namespaces": true, "may_set_gid": false, "deadline": null, "ended_at": 1798209506.706238, "exit_code": 3, "ended_by": null, "limits_hit": [], "notices": [], "notes": {"place": "project1", "turn": "writer", "network": {"mode": "allowlist", "sources": {}, "mirrors": []}, "budget": {"idle": null, "max_tokens": null}, "folder": {"target": "/srv/example/folder2", "rules": {"protect": {}, "unprotect": [], "hide": [], "hide_secrets": false, "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/"], "dotenv_files": [], "dotenv_variables": [], "composed": {}, "kept": {}, "skills": null, "skill_paths": [], "read_only": false}, "in_repository": []}, "git": {"target": "/srv/example/folder2", "own_ignores": "", "guarded": [], "covered": []}}}');
INSERT INTO "sessions" VALUES('0c101daa8f9e','stopped',70001,1.79820950692717790603e+09,1.79820950760345768925e+09,'{"id": "0c101daa8f9e", "name": "stopped", "purpose": "run", "person": "alice", "uid": 70001, "gid": 70001, "actor": "root", "project": "project1", "project_id": 1, "request": {"project": "project1", "cwd": "/", "name": "stopped", "argv": ["sleep", "600"], "env": {}, "search_path": ["/usr/bin", "/bin"]}, "read_only": false, "cwd": "/srv/example/folder2", "pid": 23521, "born": "6d11bbe7-6ca6-4b4f-bc6c-3ffedbf4b436:927967", "started_at": 1798209506.927178, "cgroups": ["/sys/fs/cgroup/unified/agentd-5941884c/0c101daa8f9e"], "namespaces": true, "may_set_gid": false, "deadline": null, "ended_at": 1798209507.6034577, "exit_code": 143, "ended_by": "stop", "limits_hit": [], "notices": [], "notes": {"place": "project1", "turn": "writer", "network": {"mode": "allowlist", "sources": {}, "mirrors": []}, "budget": {"idle": null, "max_tokens": null}, "folder": {"target": "/srv/example/folder2", "rules": {"protect": {}, "unprotect": [], "hide": [], "hide_secrets": false, "trust": [".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/", ".claude/agents/", ".mcp.json", ".codex/config.toml", ".codex/hooks.json", ".codex/rules/", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks.json", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/", ".gemini/agents/", ".ms_agent/config.yaml", ".ms_agent/hooks.json", ".ms_agent/permission_memory.json", ".ms_agent/plugins.json", ".ms_agent/mcp.json", ".ms_agent/memory/", ".muse/", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/agent/", ".opencode/agents/", ".pi/settings.json", ".pi/mcp.json", ".pi/extensions/"], "dotenv_files": [], "dotenv_variables": [], "composed": {}, "kept": {}, "skills": null, "skill_paths": [], "read_only": false}, "in_repository": []}, "git": {"target": "/srv/example/folder2", "own_ignores": "", "guarded": [], "covered": []}}}');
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
CREATE TABLE trust (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (project, person, name)
);
CREATE TABLE usage (
    session TEXT NOT NULL,
    day TEXT NOT NULL,  -- UTC
    run TEXT NOT NULL,
    provider TEXT NOT NULL,
    uid INTEGER NOT NULL,
    person TEXT NOT NULL,
    project TEXT NOT NULL,
    seconds REAL NOT NULL,
    calls INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    output INTEGER NOT NULL,
    PRIMARY KEY (session, day, run, provider)
) WITHOUT ROWID;
INSERT INTO "usage" VALUES('0c101daa8f9e','2026-12-25','','',70001,'alice','project1',6.76279783248901367187e-01,0,0,0,0,0);
INSERT INTO "usage" VALUES('a5e70c8a9e15','2026-12-25','','',70002,'bob','project1',5.71072101593017578125e-02,0,0,0,0,0);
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
CREATE INDEX usage_by_day ON usage (day, uid);
CREATE INDEX lease_holds_by_project ON lease_holds (project);
CREATE INDEX suggestions_by_project ON suggestions (project, state);
CREATE INDEX checkpoints_by_store ON checkpoints (project, person);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('projects',1);
COMMIT;
PRAGMA user_version = 8;
