"""All that the supervisor and the OpenID Connect helper can say to each other."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from agentd.gateway.messages import Count, Message

MAX_CAUSE = 500

Random = Annotated[str, Field(pattern=r"^[!-~]{16,128}$")]


class Registration(Message):
    """The provider, and what we are to it."""

    issuer: str
    client_id: str
    client_secret: str | None = Field(repr=False)
    redirect_uri: str
    proxy: str | None = Field(repr=False)


class Grant(Message):
    code: Annotated[str, Field(min_length=1, max_length=8192)]
    nonce: Random
    code_verifier: Random


class Call(Message):
    """Without a grant it is answered by `Begun`, and with one by `Verified`, unless it fails."""

    number: Count
    registration: Registration
    grant: Grant | None


class Begun(Message):
    kind: Literal["begun"] = "begun"
    url: Annotated[str, Field(pattern=r"^https?://[!-~]+$", max_length=8192)]
    state: Random
    nonce: Random
    code_verifier: Random


class Verified(Message):
    kind: Literal["verified"] = "verified"
    subject: Annotated[str, Field(pattern=r"^[ -~]{1,255}$")]
    email: Annotated[str, Field(max_length=254)] | None
    email_verified: bool


class Failed(Message):
    kind: Literal["failed"] = "failed"
    cause: Annotated[str, Field(max_length=MAX_CAUSE)]
    refused: bool
    """The provider answered, but refused the grant or sent a token that is not valid."""


class Report(Message):
    number: Count
    outcome: Annotated[Begun | Verified | Failed, Field(discriminator="kind")]


CALLS, REPORTS = TypeAdapter(Call), TypeAdapter(Report)
