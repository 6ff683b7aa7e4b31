"""The OpenAPI document, and which changes to it would break a client of the released one."""

import json

from tests.reference import RELEASED

SNAPSHOT = RELEASED / "openapi.json"


def served_by(daemon):
    return daemon.client().connection.call(object, "GET", "/openapi.json")


def snapshot():
    return json.loads(SNAPSHOT.read_text())


def operations(document):
    return {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def breaking_changes(old, new):
    """A request may come to allow more, and an answer to hold more. Nothing else may change."""
    found, now = [], operations(new)
    for route, before in operations(old).items():
        if route not in now:
            found.append(f"{route} is gone")
            continue
        asked, asked_now = _request(old, before), _request(new, now[route])
        found += _compare(asked, asked_now, f"{route}: request", sent=True)
        answers, answers_now = _answers(old, before), _answers(new, now[route])
        found += _compare(answers, answers_now, f"{route}: answer", sent=False)
    return found


def _request(document, operation):
    """Its parameters and its body, as the fields of one object."""
    parts = {f"{p['in']}:{p['name']}": p for p in operation.get("parameters", [])}
    if body := operation.get("requestBody"):
        parts["body"] = body | body["content"]["application/json"]
    return {
        "type": "object",
        "properties": {name: _expanded(document, part["schema"]) for name, part in parts.items()},
        "required": [name for name, part in parts.items() if part.get("required")],
    }


def _answers(document, operation):
    properties = {}
    for status, response in operation["responses"].items():
        for media, content in response.get("content", {"empty": {}}).items():
            properties[f"{status} {media}"] = _expanded(document, content.get("schema", {}))
    return {"type": "object", "properties": properties}


def _expanded(document, node):
    """With references replaced by what they name, since a schema's name is not on the wire."""
    if isinstance(node, list):
        return [_expanded(document, item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _expanded(document, document["components"]["schemas"][node["$ref"].split("/")[-1]])
    return {key: _expanded(document, value) for key, value in node.items()}


def _by_type(schema):
    return {option.get("type", "any"): option for option in schema.get("anyOf", [schema])}


def _compare(old, new, where, *, sent):
    before, now = _by_type(old), _by_type(new)
    written, read = (before, now) if sent else (now, before)
    if "any" not in read and (kinds := written.keys() - read.keys()):
        yield f"{where} {'no longer takes' if sent else 'may now be'} {', '.join(sorted(kinds))}"
    for kind in before.keys() & now.keys():
        yield from _compare_alike(before[kind], now[kind], where, sent)


def _compare_alike(old, new, where, sent):
    # The typed client refuses a value that it does not know, so an answer's enum cannot grow.
    written, read = (old, new) if sent else (new, old)
    if "enum" in read and not set(written.get("enum", [None])) <= set(read["enum"]):
        yield f"{where} has other values now"
    for name in sorted(set(read.get("required", [])) - set(written.get("required", []))):
        yield f"{where}.{name} {'is required now' if sent else 'may be missing now'}"
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from _compare(field, new["properties"][name], f"{where}.{name}", sent=sent)
        else:
            yield f"{where}.{name} is gone"
    for key in ("items", "additionalProperties"):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _compare(old[key], new[key], f"{where}[]", sent=sent)
