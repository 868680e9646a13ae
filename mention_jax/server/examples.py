"""Drafts for the page to offer on the default synthetic community. Each author is outside the team that is asked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExampleDraft:
    team: str
    author: str
    text: str  # up to the mention


EXAMPLE_DRAFTS = (
    ExampleDraft("firmware", "amara.okafor", "My board hangs on boot with the new flash driver "),
    ExampleDraft("database", "omar.haddad", "Our schema migration hit a deadlock on the orders table "),
    ExampleDraft("design", "lena.kruger", "On small screens the signup button has an odd font "),
    ExampleDraft("releases", "ines.moreno", "Today's rollout is stuck in the deploy pipeline "),
    ExampleDraft("security", "yuki.tanaka", "Expired tokens still get past the login service "),
    ExampleDraft("billing", "priya.sharma", "The tax and the discount are wrong on our monthly invoice "),
)
