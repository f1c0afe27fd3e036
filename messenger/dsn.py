"""A broker's URL, which never shows its secrets."""

import re
from collections.abc import Collection
from urllib.parse import parse_qsl, unquote, urlsplit

from .durations import to_seconds
from .errors import ConfigError, TransportError, suggest
from .text import describe, printable

_SECRET_OPTION = re.compile(r"([?&][^=&]*(?:password|secret|token)[^=&]*=)([^&]*)", re.IGNORECASE)
_PASSWORD = re.compile(r"^([^/]*//[^:/?]*:)[^/?]+@")
_LONE_REDIS_LOGIN = re.compile(r"^(redis[^/]*//)[^:/?]+@", re.IGNORECASE)  # to Symfony, that is the password


class Dsn:
    """`url` is the text as given, for the client library. `str()` and `repr()` mask the secrets."""

    def __init__(self, url: str) -> None:
        self.url = url.strip()
        if self.url.startswith(("'", '"')):  # `docker run --env-file` keeps them
            raise ConfigError("the DSN starts with a quotation mark. Remove the quotes from its value")
        if re.fullmatch(r"\$\w+", self.url):
            raise ConfigError(f"write a variable with braces: ${{{self.url[1:]}}}")
        if "://" not in self.url:
            raise ConfigError("a DSN is a URL, such as sqlite:///messenger.db or redis://localhost:6379")
        try:
            self._parts = parts = urlsplit(self.url)
            # A "/", "?" or "#" in a password ends the host early, and the rest would be shown as a path.
            if parts.fragment or (parts.netloc and "@" in parts.path + parts.query.partition("=")[0]):
                raise ValueError
            self.port = None if "," in parts.netloc.rpartition("@")[2] else parts.port
        except ValueError:
            raise ConfigError(
                "the DSN is not a valid URL. Check its port, and percent-encode / ? # @ [ ] in a password"
            ) from None
        self.scheme = parts.scheme
        self.host = parts.hostname
        self.username = unquote(parts.username) if parts.username else None
        self.password = unquote(parts.password) if parts.password else None
        self.path = unquote(parts.path)
        self.options = dict(parse_qsl(parts.query, keep_blank_values=True))

    def check_options(self, known: Collection[str]) -> None:
        for name in self.options:
            if name not in known:
                raise ConfigError(f"unknown option {name!r} in {self}.{suggest(name, known)}")

    def seconds(self, option: str, default: str) -> float:
        """An option that is a duration."""
        try:
            return to_seconds(self.options.get(option, default), option)
        except ValueError as error:
            raise ConfigError(f"{error}, in {self}") from None

    def redact(self, text: str) -> str:
        """`text`, such as a client library's error, without this DSN's secrets."""
        secrets = [self._parts.password, *(match[2] for match in _SECRET_OPTION.finditer(self.url))]
        for secret in filter(None, secrets):
            for form in {secret, unquote(secret)}:
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", "***", text)
        return text

    def __str__(self) -> str:
        url = _LONE_REDIS_LOGIN.sub(r"\1***@", _PASSWORD.sub(r"\1***@", self.url))
        return _SECRET_OPTION.sub(r"\1***", url)

    def __repr__(self) -> str:
        return f"Dsn({str(self)!r})"


def explain(who: str, dsn: Dsn, error: BaseException) -> str:
    """One line that names the server once, and holds no secret."""
    text = printable(str(error)) if isinstance(error, TransportError) else describe(error)
    prefix = f"{who} ({dsn}): "
    return prefix + dsn.redact(text.removeprefix(prefix).removeprefix(f"{dsn}: "))
