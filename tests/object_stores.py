"""An S3 server on loopback (Moto), behind a gate that can answer with an error in its place."""

import logging
import threading
import time
from contextlib import contextmanager
from urllib.request import Request, urlopen

import pytest

AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}
SLOW_DOWN = 503, "SlowDown"
DENIED = 403, "AccessDenied"


class Gate:
    """`refuse(request)` gives the status and S3's code for an error, or None to let it pass."""

    def __init__(self, server):
        self._server, self.refuse, self.refused = server, lambda request: None, []

    def fail_for(self, seconds, error=SLOW_DOWN):
        """Refuse everything for so long, counted from the next request."""
        self.refused = []

        def refuse(request):
            if not self.refused or time.monotonic() < self.refused[0] + seconds:
                return error

        self.refuse = refuse

    def __call__(self, environ, start_response):
        from werkzeug import Request, Response

        request = Request(environ)
        error = self.refuse(request)
        if error is None:
            return self._server(environ, start_response)
        self.refused.append(time.monotonic())
        request.get_data()
        status, code = error
        body = f"<Error><Code>{code}</Code><Message>From the gate</Message></Error>"
        return Response(body, status, content_type="application/xml")(environ, start_response)


@contextmanager
def gated_s3():
    """The gate, with the server's `port` and a storage `uri` in an existing bucket."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    gate = Gate(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, gate, threaded=True)
    gate.port = server.server_port
    gate.uri = (
        f"s3://bucket/sweeps?scheme=http&endpoint_override=127.0.0.1:{gate.port}&region=us-east-1"
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AWS.items():
            patch.setenv(name, value)
        try:
            urlopen(Request(f"http://127.0.0.1:{gate.port}/bucket", method="PUT")).close()
            yield gate
        finally:
            server.shutdown()
            server.server_close()
