"""Sends what schemathesis makes up to one scratch daemon, and judges the answers."""

import copy
import os
import socket
from collections import Counter
from random import Random
from urllib.parse import quote

import hypothesis
import requests
import schemathesis
import urllib3
from schemathesis import GenerationMode
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from agentd.protocol.wire import ACT_AS_HEADER
from tests.rig.daemon import TIMEOUT

URL = "http://localhost"
CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# Valid by the schema, and too much for a C int, a time_t, a file name, a pattern or a line.
EXTREMES = {
    int: [-1, 0, 2**31, 2**63, 10**400],
    float: [-1.0, 0.0, 5e-324, 1e19, 1.7e308],
    str: ["", ".", "..", "/", "-x", "a\nb", "[", "%s{0}", "é" * 200, "x" * 5000, "/" + "x" * 300],
}


class _ToSocket(requests.adapters.HTTPAdapter):
    """Whatever the URL says, the request goes to this daemon, from its own user."""

    def __init__(self, daemon):
        super().__init__()

        class Connection(urllib3.connection.HTTPConnection):
            def _new_conn(self):
                link = socket.socket(socket.AF_UNIX)
                os.seteuid(daemon.uid)
                try:
                    link.connect(str(daemon.socket))
                finally:
                    os.seteuid(0)
                return link

        self._pool = urllib3.HTTPConnectionPool("localhost")
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *args, **options):
        return self._pool


class Caller:
    def __init__(self, daemon):
        self._daemon = daemon
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.mount("http://", _ToSocket(daemon))
        document = self._http.get(f"{URL}/v1/openapi.json", timeout=TIMEOUT).json()
        schema = schemathesis.openapi.from_dict(document)
        operations = [result.ok() for result in schema.get_all_operations()]
        self.routes = {each.definition.raw["operationId"]: each for each in operations}
        self.outcomes = {}
        self.faults = {}

    def try_route(self, name, stage, examples, seed):
        """Each case goes as it was made, then with real names in it, a few times over."""
        route, random = self.routes[name], Random(f"{seed} {name}")
        self.outcomes[name] = Counter()
        cases = _cases(route, GenerationMode.POSITIVE, examples, seed)
        if route.body:
            cases += _cases(route, GenerationMode.NEGATIVE, examples // 3 + 1, seed)
        for case in cases:
            made = copy.deepcopy((case.path_parameters, case.query, case.body))
            self._send(name, case, stage)
            case.headers.pop(ACT_AS_HEADER, None)
            for _ in range(_variations(route)):
                case.path_parameters, case.query = dict(made[0]), dict(made[1])
                case.body = made[2]
                _steer(case, stage.known(name), random)
                self._send(name, case, stage)

    def _send(self, name, case, stage):
        case.body, case.query = stage.tamed(case.body), stage.tamed(case.query)
        case.path_parameters = stage.tamed(case.path_parameters)
        logged = os.path.getsize(self._daemon.log)
        request = f"{case.path_parameters!a} {case.query!a} {case.body!a:.1500}"
        try:
            response = case.call(base_url=URL, session=self._http, timeout=TIMEOUT)
        except requests.RequestException as error:
            self._note((name, f"no answer: {type(error).__name__}"), request)
            return
        is_problem = response.status_code >= 400 and response.content.startswith(b"{")
        self.outcomes[name][response.json()["code"] if is_problem else "done"] += 1
        with self._daemon.log.open(errors="replace") as log:
            log.seek(logged)
            said = log.read()
        if response.status_code == 500 or "Traceback" in said:
            fault = name, response.text[:140]
            self._note(fault, f"{request}\n{said[-900:]}")
        try:
            case.validate_response(response, checks=CONFORMANCE)
        except FailureGroup as failures:
            for failure in failures.exceptions:
                self._note((name, failure.title), f"{request}\n{failure.message:.500}")

    def _note(self, fault, evidence):
        if fault not in self.faults:
            self.faults[fault] = evidence
            print("FAULT", *fault, evidence, sep="\n  ", flush=True)


def _cases(route, mode, count, seed):
    cases = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(route.as_strategy(mode))
    def collect(case):
        cases.append(case)

    collect()
    return cases


def _variations(route):
    """More where there are more fields. A session's options are the most, by far."""
    if not route.body:
        return 1
    return 25 if route.path in ("/v1/sessions", "/v1/exec", "/v1/policy") else 4


def _steer(case, known, random):
    """Give it real names and few options. Otherwise it would end at the first check."""
    for place, declared in (
        (case.path_parameters, case.operation.path_parameters),
        (case.query, case.operation.query),
    ):
        for parameter in declared:
            extreme = _extreme(parameter.definition["schema"], random)
            if parameter.name in known and random.random() < 0.9:
                place[parameter.name] = known[parameter.name]
            elif extreme is not None and random.random() < 0.5:
                place[parameter.name] = extreme if place is case.query else _segment(extreme)
    if body := case.operation.definition.raw.get("requestBody"):
        shapes = case.operation.schema.raw_schema["components"]["schemas"]
        shape = body["content"]["application/json"]["schema"]
        case.body = _sparse(case.body, shape, shapes, known, random)


def _segment(value):
    """The client would resolve a dot or a slash, and so call another route."""
    return quote(str(value).strip("./") or "-", safe="")


def _sparse(value, shape, shapes, known, random):
    """An object's required and known fields, and up to two more, which are often extremes."""
    shape = shape.get("anyOf", [shape])[0]
    if not isinstance(value, dict) or "$ref" not in shape:
        return value
    shape = shapes[shape["$ref"].rpartition("/")[2]]
    fields = shape.get("properties", {})
    kept = {name: value[name] for name in shape.get("required", ()) if name in value}
    kept |= {name: known[name] for name in fields if name in known}
    if "session" in fields and "$ref" in fields["session"]:
        kept["session"] = _sparse(value.get("session"), fields["session"], shapes, known, random)
    for name in random.sample(sorted(fields), min(len(fields), random.choice([0, 1, 1, 1, 2]))):
        if name in value and random.random() < 0.4:
            kept[name] = value[name]
        elif (extreme := _extreme(fields[name], random)) is not None:
            kept[name] = extreme
    return kept


def _extreme(shape, random):
    shape = shape.get("anyOf", [shape])[0]
    match shape.get("type"):
        case "integer":
            return random.choice(EXTREMES[int])
        case "number":
            return random.choice(EXTREMES[float])
        case "string":
            return random.choice(EXTREMES[str])
        case "boolean":
            return True
        case "array":
            return [_extreme(shape["items"], random)] * random.choice([1, 2])
        case "object":
            return {random.choice(EXTREMES[str]): random.choice(EXTREMES[str])}
