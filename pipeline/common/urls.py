"""Keeps the credentials in a URL out of everything that we print."""

import re
from urllib.parse import unquote

from pipeline.common.errors import UserError

_LOGIN = re.compile(r"(?<=://)([^/?#]*)@")
_QUERY = re.compile(r"[?#](.*)", re.DOTALL)


def is_url(location: object) -> bool:
    """Whether a location is a URL, and not a path."""
    return "://" in str(location)


def refuse_ambiguous(url: str) -> None:
    """Refuses a URL such as `user:pass/word@host`, whose password would be shown as a path."""
    for link in re.split(r"::(?=\w+://)", url):
        if re.search(r"://(?:[^/?#]*@)?[^/?#]*:[^/?#]*[/?#].*@", link, re.DOTALL):
            raise UserError(
                "This URL does not show where its password ends. "
                "In a password or a path, write / as %2F, ? as %3F, # as %23 and @ as %40."
            )


def shown(url: str) -> str:
    """Returns a URL with no login and no query, which may be a token."""
    return _QUERY.sub("", _LOGIN.sub("", url)).rstrip("/")


def scrubbed(text: str, url: str) -> str:
    """Removes a URL's secrets from a library's message, which may quote any piece of it."""
    secrets = [login.partition(":")[2] or login for login in _LOGIN.findall(url)] + _QUERY.findall(url)
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return re.sub(r"\?\S+", "", _LOGIN.sub("", text))


def without_urls(message: str) -> str:
    """Cuts a usage error at its first URL, which may hold a password and any character."""
    return re.sub(r"[\w+]+://.*", "<URL>", message, flags=re.DOTALL)
