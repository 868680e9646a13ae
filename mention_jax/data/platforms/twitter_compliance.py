"""The events with which a stream of either API version reports that an account's tweets are no longer public."""

import re

from mention_jax.data.platforms.builder import ExportBuilder, Record

_EVENT_START = re.compile(
    rb'"user_(?:un)?(?:protect|delete|suspend)"\s*+:\s*+\{\s*+"(?:id|user|timestamp_ms|event_at)"'
)


class UserEvent(Record):
    id: str | int = ""
    user: "UserEvent | None" = None  # version 2 nests the id

    def get_user_id(self) -> str:
        return str((self.user or self).id)


class ComplianceFields(Record):
    user_protect: UserEvent | None = None
    user_delete: UserEvent | None = None
    user_suspend: UserEvent | None = None
    user_undelete: UserEvent | None = None
    user_unsuspend: UserEvent | None = None


def has_compliance_events(head: bytes) -> bool:
    return bool(_EVENT_START.search(head))


def apply_compliance_event(builder: ExportBuilder, fields: ComplianceFields) -> None:
    if event := fields.user_protect:
        builder.restricted_authors.add(event.get_user_id())
    elif event := fields.user_delete or fields.user_suspend:
        builder.users.deleted_ids.add(event.get_user_id())
    elif event := fields.user_undelete or fields.user_unsuspend:
        builder.users.deleted_ids.discard(event.get_user_id())
