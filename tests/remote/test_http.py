"""The client's rules. tests/cli/test_merge.py has those on redirects and slow answers."""

import gzip
import ssl
import subprocess

import pytest

from kmstream.remote.http import Endpoint, TooLarge
from tests.servers import answering, reply


def test_a_proxy_in_the_environment_sees_nothing(monkeypatch):
    seen = []
    with (
        answering(seen.append) as proxy,
        answering(lambda request: reply(request, request.path.encode())) as url,
    ):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert Endpoint(f"{url}/a b/").request("/c?d=1").body == b"/a%20b/c?d=1"
    assert not seen


def test_size_is_counted_after_decompression():
    packed = gzip.compress(bytes(2**20))
    with answering(lambda request: reply(request, packed, content_encoding="gzip")) as url:
        assert Endpoint(url, max_bytes=2**20).request().body == bytes(2**20)
        with pytest.raises(TooLarge):
            Endpoint(url, max_bytes=2**20 - 1).request()


def test_an_answer_that_is_cut_short_is_no_answer():
    with (
        answering(lambda request: reply(request, b"12", content_length=3)) as url,
        pytest.raises(ConnectionError, match="cut short"),
    ):
        Endpoint(url).request()


def test_certificates_are_checked(program, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=t"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with answering(lambda request: reply(request, b"1", content_length=1), tls) as url:
        assert Endpoint(url, ca_file=certificate).request().body == b"1"
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            Endpoint(url).request()
        with pytest.raises(OSError, match="mismatch"):
            Endpoint(url.replace("127.0.0.1", "localhost"), ca_file=certificate).request()
