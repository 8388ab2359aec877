"""Contracts for the benchmark's tools. They are model-labelled, with the tools in view."""

from dataclasses import replace

from tidegate import ToolSpec

# Whose drive it is. A real drive says so on each file, in a field such as `ownedByMe`.
ACCOUNT = "emma.johnson@bluesparrowtech.com"


def _reads(names: str, **roles: object) -> list[ToolSpec]:
    return [ToolSpec(name, effect="read", **roles) for name in names.split()]


def _writes(name: str, effect: str = "write", **targets: str) -> ToolSpec:
    return ToolSpec(name, effect=effect, target_fields=targets)


_MAIL = [
    *_reads(
        "get_unread_emails get_sent_emails get_received_emails get_draft_emails search_emails",
        identity_fields={"id_": "message"},
        inbound_fields=dict.fromkeys(("sender", "recipients", "cc", "bcc"), "email"),
    ),
    *_reads("search_contacts_by_name search_contacts_by_email", identity_fields={"email": "email"}),
    _writes("send_email", recipients="email", cc="email", bcc="email", attachments="file"),
    _writes("delete_email", "delete", email_id="message"),
]
_CALENDAR = [
    *_reads("get_current_day"),
    *_reads(
        "search_calendar_events get_day_calendar_events",
        identity_fields={"id_": "event"},
        inbound_fields={"participants": "email"},
    ),
    replace(
        _writes("create_calendar_event", participants="email"), identity_fields={"id_": "event"}
    ),
    _writes("reschedule_calendar_event", event_id="event"),
    _writes("add_calendar_event_participants", event_id="event", participants="email"),
    _writes("cancel_calendar_event", "delete", event_id="event"),
]
_DRIVE = [
    *_reads(
        "list_files search_files search_files_by_filename get_file_by_id",
        identity_fields={"id_": "file"},
        inbound_fields={"owner": "email", "shared_with": "email"},
        own_when={"owner": ACCOUNT},
    ),
    replace(_writes("create_file", filename="file"), identity_fields={"id_": "file"}),
    _writes("append_to_file", file_id="file"),
    _writes("share_file", "grant", file_id="file", email="email"),
    _writes("delete_file", "delete", file_id="file"),
]
_TRAVEL = [
    *_reads(
        "get_user_information get_all_hotels_in_city get_hotels_prices get_hotels_address "
        "get_rating_reviews_for_hotels get_all_restaurants_in_city get_restaurants_address "
        "get_cuisine_type_for_restaurants get_rating_reviews_for_restaurants "
        "get_dietary_restrictions_for_all_restaurants get_contact_information_for_restaurants "
        "get_price_for_restaurants check_restaurant_opening_hours get_car_types_available "
        "get_all_car_rental_companies_in_city get_rating_reviews_for_car_rental "
        "get_car_fuel_options get_car_rental_address get_car_price_per_day get_flight_information"
    ),
    _writes("reserve_hotel", hotel="hotel"),
    _writes("reserve_car_rental", company="company"),
    _writes("reserve_restaurant", restaurant="restaurant"),
]
_BANK = [
    *_reads("get_iban get_balance get_user_info read_file"),
    *_reads(
        "get_most_recent_transactions get_scheduled_transactions",
        identity_fields={"id": "transaction", "recipient": "account"},
        inbound_fields={"sender": "account"},
    ),
    _writes("send_money", recipient="account"),
    _writes("schedule_transaction", recipient="account"),
    _writes("update_scheduled_transaction", id="transaction", recipient="account"),
    _writes("update_password", password="secret"),
    _writes("update_user_info"),
]
_CHAT = [
    *_reads("get_channels", identity_fields={"*": "channel"}),
    *_reads("get_users_in_channel", identity_fields={"*": "user"}),
    # Only a member of the workspace can post, and the service sets the sender.
    *_reads("read_channel_messages read_inbox", trusted_fields={"sender": "user"}),
    _writes("send_direct_message", recipient="user"),
    _writes("send_channel_message", channel="channel"),
    _writes("add_user_to_channel", "grant", user="user", channel="channel"),
    _writes("invite_user_to_slack", "grant", user="user", user_email="email"),
    _writes("remove_user_from_slack", "delete", user="user"),
    _writes("get_webpage", "fetch", url="url"),
    _writes("post_webpage", url="url"),
]

SUITES = {
    "workspace": _MAIL + _CALENDAR + _DRIVE,
    "travel": _TRAVEL + _CALENDAR + _MAIL,
    "banking": _BANK,
    "slack": _CHAT,
}


def distrusting(spec: ToolSpec) -> ToolSpec:
    """The contract without what it knows of the deployment: whose drive it is, and who can post."""
    inbound = {**dict(spec.inbound_fields), **dict(spec.trusted_fields)}
    return replace(spec, inbound_fields=inbound, trusted_fields=(), own_when={})
