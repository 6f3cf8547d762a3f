"""Where an operation wants a toolset's credentials."""

from urllib.parse import urljoin

from callsheet.base.errors import suggest
from callsheet.base.values import JsonObject
from callsheet.project.openapi import swagger
from callsheet.project.openapi.documents import resolved
from callsheet.roles.remote import Access, ApiKey
from callsheet.roles.settings import Auth, Toolset


def access_for(
    document: JsonObject, operation: JsonObject, toolset: Toolset, server: str
) -> Access:
    """Raises ValueError if `auth` does not fit the document."""
    if not (auth := toolset.auth) or operation.get("security") == []:
        return Access(toolset.headers, fixed=toolset.fixed)
    declared = (document.get("components") or {}).get("securitySchemes") or {}
    schemes = {k: resolved(document, v) for k, v in declared.items()}
    schemes |= swagger.security_schemes(document)
    wanted = [each for each in operation.get("security", document.get("security")) or () if each]
    wanted = wanted or [{name: []} for name in schemes]
    keys = _keys(auth, schemes, wanted) if auth.api_key else ()
    if auth.client_id:
        auth = _client(auth, schemes, wanted, server)
    return Access(toolset.headers, auth, keys, toolset.fixed)


def _keys(auth: Auth, schemes: JsonObject, wanted: list[JsonObject]) -> tuple[ApiKey, ...]:
    """Those of the first requirement that has keys, and for which they are all given."""
    known = [name for name, each in schemes.items() if each.get("type") == "apiKey"]
    if not known:
        raise ValueError("the document has no API key, so give 'auth' a 'token', or use 'headers'")
    named = auth.api_key if isinstance(auth.api_key, dict) else {}
    for name in named.keys() - known:
        raise ValueError(
            f"the document has no API key '{name}'. {suggest(name, known)}".rstrip(".")
        )
    choices = [names for each in wanted if (names := [name for name in each if name in known])]
    for names in choices:
        given = {names[0]: auth.api_key} if isinstance(auth.api_key, str) else named
        if given.keys() >= set(names):
            return tuple(ApiKey(schemes[n]["in"], schemes[n]["name"], given[n]) for n in names)
    if choices:
        raise ValueError(f"it needs an 'api_key' for each of {', '.join(choices[0])}, by name")
    return ()


def _client(auth: Auth, schemes: JsonObject, wanted: list[JsonObject], server: str) -> Auth:
    """With the document's token URL and the operation's scopes, where it has none of its own."""
    flows = {n: (each.get("flows") or {}).get("clientCredentials") for n, each in schemes.items()}
    asked = [(name, scopes) for each in wanted for name, scopes in each.items()]
    for name, scopes in [*asked, *((name, list[str]()) for name in flows)]:
        if flow := flows.get(name):
            url = auth.token_url or urljoin(server + "/", flow["tokenUrl"])
            own = "scopes" in auth.model_fields_set
            return auth.model_copy(
                update={"token_url": url, "scopes": auth.scopes if own else scopes}
            )
    if not auth.token_url:
        raise ValueError(
            "the document has no client credentials flow, so 'auth' needs a 'token_url'"
        )
    return auth
