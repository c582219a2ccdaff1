import pytest

from shortlist.errors import ShortlistError
from shortlist.web.server import listen, private_app, requires_token
from tests.web.support import serving


def test_only_the_right_token_is_let_in():
    app = private_app()
    app.get("/", dependencies=[requires_token("right")])(lambda: "in")
    with serving(app) as client:
        assert client.get("/").status_code == 401
        for header in ("Bearer wrong", "Bearer righ", "Basic right", "right", "Bearer é".encode()):
            assert client.get("/", headers={"Authorization": header}).status_code == 401
        assert client.get("/", headers={"Authorization": "Bearer right"}).json() == "in"
        assert client.get("/docs").status_code == 404


def test_a_port_that_is_taken_or_impossible_is_named():
    with listen() as taken:
        host, port = taken.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(ShortlistError, match=f"Port {port} is in use"):
            listen(port=port)
    with pytest.raises(ShortlistError, match="70000"):
        listen(port=70000)
