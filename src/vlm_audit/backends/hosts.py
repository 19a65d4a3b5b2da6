"""Where images and keys may go."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from vlm_audit.errors import AuditError

OPENAI_HOST = "api.openai.com"


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def api_key(host: str, variable: str | None) -> str:
    """The key that `variable` names, or none. OPENAI_API_KEY is for OpenAI alone."""
    if host == OPENAI_HOST:
        variable = variable or "OPENAI_API_KEY"
    elif variable == "OPENAI_API_KEY":
        raise AuditError(f"OPENAI_API_KEY goes only to {OPENAI_HOST}. Give {host} a variable of its own.")
    if variable is None:
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise AuditError(f"Set the environment variable {variable} to the API key for {host}.")
    return key
