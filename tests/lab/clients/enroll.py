"""Enrolls a host with the client in the package `generated`, and prints the state that it ends in."""

import json
import sys
import time
from importlib import import_module
from typing import Any

url, token, request = sys.argv[1:]
client = import_module("generated").AuthenticatedClient(base_url=url, token=token, raise_on_unexpected_status=True)
body = import_module("generated.models").EnrollmentRequest.from_dict(json.loads(request))


def call(operation: str, *arguments: object, **fields: object) -> Any:
    return import_module(f"generated.api.{operation}").sync(*arguments, client=client, **fields)


assert call("enrollments.check_enrollment", body=body).ok
enrollment = call("enrollments.create_enrollment", body=body)
while enrollment.state not in ("ready", "failed", "cancelled"):
    time.sleep(0.1)
    enrollment = call("enrollments.show_enrollment", enrollment.id)
assert call("enrollments.list_enrollment_events", enrollment.id).items
assert call("hosts.show_host", enrollment.host).hostname == body.hostname
assert type(enrollment).from_dict(enrollment.to_dict() | {"step": "of_a_later_release"})
print(enrollment.state)
