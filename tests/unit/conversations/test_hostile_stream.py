"""The host's parser on a few seeded inputs. `make fuzz` gives it many more."""

from random import Random

import pytest

from agentd.conversations.host.masking import Mask
from tests.fuzz.targets import acp


def test_any_bytes_give_valid_events_or_a_fault():
    random, kinds, faults = Random(1), set(), 0
    for _ in range(600):
        data = random.choice(acp.SEEDS)
        for _ in range(random.randrange(4)):
            data = acp.mutate(data, random)
        if random.random() < 0.2:
            at = random.randrange(len(data))
            data = data[:at] + random.randbytes(3) + data[at + random.randrange(4) :]
        reports, fault = acp.check(data)
        kinds |= {report.type for report in reports}
        faults += fault is not None
    assert len(kinds) == 10 and 0 < faults < 600, "every kind of report was reached"


def test_a_large_secret_does_not_keep_a_small_one_from_being_masked():
    large = "\n".join(f"line {number:08}" for number in range(2000))
    assert Mask([large, "hunter2-hunter3"]).whole("hunter2-hunter3") == "*" * 15


@pytest.mark.parametrize(
    "secret",
    [
        "sk-0123456789",
        "abababab",
        "pässwörd-😀",
        Random(1).randbytes(200).hex(),
        "1st line\n2nd line",
    ],
    ids=["key", "repeating", "unicode", "long", "lines"],
)
def test_a_secret_is_masked_wherever_the_stream_is_cut(secret):
    random = Random(1)
    text = f"{secret[:5]}, {secret}{secret} and {secret}. {secret[:-1]}"
    expected = Mask([secret]).whole(text)
    assert not any(line in expected.rpartition(". ")[0] for line in secret.splitlines())
    everywhere = range(1, len(text))
    some = (sorted(random.sample(everywhere, random.randrange(2, 20))) for _ in range(100))
    for cuts in (everywhere, *([cut] for cut in everywhere), *some):
        mask = Mask([secret])
        pieces = (text[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True))
        assert "".join(mask.streamed("s", piece) for piece in pieces) + mask.rest("s") == expected
