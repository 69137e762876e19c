"""URLs without their secrets, for everything that is shown or recorded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# `user@` or `user:password@`. A password may hold slashes and at signs, so a web server's port is set aside.
# On Azure, what stands before a lone at sign is the container.
AZURE = r"(?!(?:(?<=abfs://)|(?<=abfss://)|(?<=az://))[a-z0-9$-]+@[^/\s@]*(?:[/\s]|$))"
USER = re.compile(
    rf"(?<=://){AZURE}(?:(?<!s3://)(?![^/\s@:]*:\d+[/?])|(?<=s3://))[^/\s@?:]*(:[^\s@]*)?@([^/\s?]*@)?"
)
# Any query on the web; elsewhere only `?name=`, because a bare question mark is a wildcard there.
QUERY = re.compile(r"(https?://[^\s?]*|://\S*?(?=\?[\w.%-]+=))\?\S*?(?=['\":,;)]*(\s|$))")


def public(text: str) -> str:
    """The text with the user, password and query of every URL in it removed."""
    return QUERY.sub(r"\1", USER.sub("", text))


def reason(error: BaseException, url: str) -> str:
    """A library's error about `url`, in one line that is safe to show.

    Libraries quote parts of a URL that no pattern would recognise, such as half of a password taken for a
    host. So of an error about a URL with secrets only the kind is given, with the HTTP status if any.
    """
    if public(url) != url:
        return f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
    line = str(error).strip().partition("\n")[0].partition(" [source locations")[0]  # TensorStore's trace
    return public(line)[:300] or type(error).__name__


@contextmanager
def causes_hidden(url: str) -> Iterator[None]:
    """If `url` has secrets, an error leaves this block without the library errors that led to it."""
    try:
        yield
    except Exception as error:
        if public(url) != url:
            error.__cause__ = error.__context__ = None
        raise
