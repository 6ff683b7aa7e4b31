"""Calls about schedules. Each takes a schedule's id, or the name of one of the caller's own."""

from agentd.client.connection import Calls, route
from agentd.protocol.schedules import (
    AddSchedule,
    AddTrigger,
    NewTrigger,
    RunInfo,
    ScheduleDetail,
    ScheduleInfo,
)


class ScheduleCalls(Calls):
    def add(self, request: AddSchedule) -> ScheduleInfo:
        return self._call(ScheduleInfo, "POST", "/schedules", request)

    def all(self, *, project: str | None = None) -> list[ScheduleInfo]:
        return self._call(list[ScheduleInfo], "GET", "/schedules", project=project)

    def get(self, schedule: str) -> ScheduleDetail:
        return self._call(ScheduleDetail, "GET", route("schedules", schedule))

    def pause(self, schedule: str) -> ScheduleInfo:
        return self._call(ScheduleInfo, "POST", route("schedules", schedule, "pause"))

    def resume(self, schedule: str) -> ScheduleInfo:
        return self._call(ScheduleInfo, "POST", route("schedules", schedule, "resume"))

    def accept(self, schedule: str) -> ScheduleInfo:
        """One that an agent has proposed. `remove` declines it."""
        return self._call(ScheduleInfo, "POST", route("schedules", schedule, "accept"))

    def run(self, schedule: str) -> RunInfo:
        return self._call(RunInfo, "POST", route("schedules", schedule, "run"))

    def remove(self, schedule: str) -> None:
        self._call(type(None), "DELETE", route("schedules", schedule))

    def add_trigger(self, schedule: str, request: AddTrigger) -> NewTrigger:
        return self._call(NewTrigger, "POST", route("schedules", schedule, "trigger"), request)

    def remove_trigger(self, schedule: str) -> None:
        self._call(type(None), "DELETE", route("schedules", schedule, "trigger"))
