from agentd.agents.installs import find, usual_places


def program(path, first_line="\x7fELF"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(first_line + "\n")
    path.chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_a_native_program_is_shown_without_its_neighbours(tmp_path, catalog):
    claude = catalog.get("claude")
    real = program(tmp_path / "Downloads/claude-2")
    link(tmp_path / ".local/bin/claude", real)
    [install] = find(claude, usual_places(claude, tmp_path))
    assert install.argv == install.paths == (str(real),)


def test_a_node_script_comes_with_its_packages_and_the_node_beside_it(tmp_path, catalog):
    prefix = tmp_path / ".nvm/versions/node/v24.0.0"
    script = program(prefix / "lib/node_modules/a/node_modules/b/cli.js", "#!/usr/bin/env node")
    node = program(prefix / "bin/node")
    link(prefix / "bin/pi", script)
    other = program(tmp_path / "other/node")
    [install] = find(catalog.get("pi"), [str(other.parent), str(prefix / "bin")])
    assert install.argv == (str(node), str(script))
    assert install.paths == (str(prefix / "lib/node_modules"), str(node))


def test_copies_are_found_in_order_once_each_and_never_by_a_relative_path(
    tmp_path, catalog, monkeypatch
):
    first, second = program(tmp_path / "a/codex"), program(tmp_path / "b/codex")
    program(tmp_path / "codex")
    link(tmp_path / "c/codex", first)
    monkeypatch.chdir(tmp_path)
    folders = [".", "", *(str(tmp_path / name) for name in "acb")]
    found = [install.command for install in find(catalog.get("codex"), folders)]
    assert found == [str(first), str(second)]
