"""What hosted catalogs put before the REST protocol: prefixes, OAuth2, SigV4 and vended keys."""

import base64
import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.client import Client, Json
from harness.endpoint import Request

Answer = tuple[int, bytes]


class CatalogFront:
    """An `endpoint` that passes what `guard` lets through to a real catalog."""

    def __init__(self, upstream: str) -> None:
        self.prefix = ""
        self.guard: Callable[[Request], Answer | None] = lambda _: None
        # Gives the fields to add to a table, if the client asks for credentials.
        self.vend: Callable[[], Json] = dict
        self.requests: list[Request] = []
        self._upstream = Client(upstream)

    def __call__(self, request: Request) -> Answer:
        self.requests.append(request)
        if answer := self.guard(request):
            return answer
        if urlsplit(request.path).path == "/v1/config":
            config = self._upstream.get("/v1/config").json()
            config["overrides"] |= {"prefix": self.prefix} if self.prefix else {}
            return 200, json.dumps(config).encode()
        root = f"/v1/{self.prefix}/" if self.prefix else "/v1/"
        if not request.path.startswith(root):
            return refusal(400, f"{request.path} is not under {root}")
        response = self._upstream.get(f"/v1/{request.path.removeprefix(root)}")
        if response.status != 200:
            return response.status, response.body
        table = response.json()
        if "vended-credentials" in request.headers.get("X-Iceberg-Access-Delegation", ""):
            table |= self.vend()
        return 200, json.dumps(table).encode()


class OAuth:
    """A guard that issues tokens for client credentials, and wants a live one on each request."""

    def __init__(self, path: str = "/v1/oauth/tokens", lifetime_seconds: int = 3600) -> None:
        self.client_id = "thawline"
        self.secret = f"s3:cr+t&{secrets.token_hex(8)}"
        self.lifetime_seconds = lifetime_seconds
        self.expiries: dict[str, float] = {}
        self.forms: list[dict[str, str]] = []
        self.refused = 0
        self._path = path

    def __call__(self, request: Request) -> Answer | None:
        kind, _, token = request.headers.get("Authorization", "").partition(" ")
        if request.path != self._path:
            if kind == "Bearer" and time.time() < self.expiries.get(token, 0):
                return None
            self.refused += 1
            # Some servers quote what they refuse.
            return refusal(401, f"the token {token} is not valid")
        form = dict(parse_qsl(request.body.decode()))
        self.forms.append(form)
        client = f"{form.get('client_id')}:{form.get('client_secret')}"
        if kind == "Basic":
            client = base64.b64decode(token).decode()
        if (form["grant_type"], client) != ("client_credentials", self.credential):
            return 401, json.dumps(
                {"error": "invalid_client", "error_description": client}
            ).encode()
        issued = {"access_token": self.issue(), "token_type": "bearer"}
        return 200, json.dumps(issued | {"expires_in": self.lifetime_seconds}).encode()

    @property
    def credential(self) -> str:
        return f"{self.client_id}:{self.secret}"

    def issue(self) -> str:
        token = secrets.token_hex(16)
        self.expiries[token] = time.time() + self.lifetime_seconds
        return token

    def revoke_all(self) -> None:
        self.expiries = dict.fromkeys(self.expiries, 0)


class SigV4:
    """A guard that signs each request again with botocore, and compares."""

    def __init__(self, service: str, region: str) -> None:
        self.credentials = Credentials("AKIATEST", secrets.token_hex(20), secrets.token_hex(20))
        self._signer = SigV4Auth(self.credentials, service, region)

    def __call__(self, request: Request) -> Answer | None:
        headers = request.headers
        pattern = r"AWS4-HMAC-SHA256 Credential=(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        if not (match := re.fullmatch(pattern, headers.get("Authorization", ""))):
            return refusal(403, "the request is not signed")
        payload = hashlib.sha256(request.body).hexdigest()
        if headers.get("X-Amz-Content-Sha256", payload) != payload:
            return refusal(403, "the body has another hash")
        if headers["X-Amz-Security-Token"] != self.credentials.token:
            return refusal(403, "the session token is wrong")
        signed = {name: headers[name] for name in match[2].split(";")}
        again = AWSRequest(request.method, f"http://{headers['Host']}{request.path}", signed)
        again.context["timestamp"] = headers["X-Amz-Date"]
        text = self._signer.string_to_sign(again, self._signer.canonical_request(again))
        if (match[1], match[3]) != (self._signer.scope(again), self._signer.signature(text, again)):
            return refusal(403, "the signature does not match")
        return None


def refusal(status: int, message: str) -> Answer:
    error = {"message": message, "type": "NotAuthorizedException", "code": status}
    return status, json.dumps({"error": error}).encode()
