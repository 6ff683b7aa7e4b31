import anyio
import pytest

from agentd.errors import TooMany
from agentd.features.audit.quota import TIME_FOR_THE_WHOLE, TRICKLE, AuditQuota

SHARE = 1000


def with_ann_past_her_share():
    made = AuditQuota(16 * SHARE)
    made.charge("ann", 2 * SHARE)
    return made


async def test_a_share_is_one_persons_and_comes_back_with_time(autojump_clock):
    spent = with_ann_past_her_share()
    spent.require("ben")
    await anyio.sleep(TIME_FOR_THE_WHOLE / 16 - 1)
    with pytest.raises(TooMany):
        spent.require("ann")
    await anyio.sleep(2)
    spent.require("ann")


async def test_what_is_never_refused_trickles_however_many_come_at_once(autojump_clock):
    spent = with_ann_past_her_share()
    began, written_at = anyio.current_time(), []

    async def stop_a_session():
        await spent.throttle("ann")
        spent.charge("ann", TRICKLE)
        written_at.append(anyio.current_time() - began)

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(stop_a_session)
    assert written_at == pytest.approx([0, 1, 2, 3])
