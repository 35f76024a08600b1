# SPDX-License-Identifier: GPL-2.0
"""Who gets which series from the exporter's server, and what idle connections cost."""

import http.client
import resource
import socket
import threading
from contextlib import ExitStack, closing

import pytest

from harness.prometheus import TOKEN, increase, make_token, samples
from ionic_rdma_jobs import server
from ionic_rdma_jobs.exporter import Exporter

# These tests run on what the guests leave of the machine.
PATIENCE = 600


@pytest.fixture(autouse=True)
def _no_time_limit(monkeypatch):
    monkeypatch.setattr(server, "ANONYMOUS_SECONDS", 10 * PATIENCE)


@pytest.fixture
def token_file(tmp_path):
    return make_token(tmp_path)


@pytest.fixture
def address(host, token_file):
    host.add_card().run("/secret.service", sent=1, peer="192.0.2.77")
    with server.Server("127.0.0.1", 0, token_file, Exporter([], "exporter")) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running.server_address
        running.shutdown()


def get(address, authorization=None):
    with closing(http.client.HTTPConnection(*address, timeout=PATIENCE)) as connection:
        headers = {"Authorization": authorization} if authorization else {}
        connection.request("GET", "/metrics", headers=headers)
        reply = connection.getresponse()
        page = reply.read().decode()
    if reply.status != 200:
        return reply.status
    assert "ionic_rdma_port_" in page and ("secret" in page) == ("192.0.2.77" in page)
    return "jobs" if "secret" in page else "ports"


def test_only_the_token_gets_the_jobs(address):
    assert get(address) == "ports"
    assert get(address, f"Bearer {TOKEN}") == "jobs"
    for wrong in "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer \xe9":
        assert get(address, wrong) == 403


def test_a_token_is_taken_as_an_editor_saves_it(address, token_file):
    token_file.write_text(f"\ufeffnew-{TOKEN}\r\n")
    assert get(address, f"Bearer new-{TOKEN}") == "jobs"
    assert get(address, f"Bearer {TOKEN}") == 403


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.unlink(), "No such file"),
        (lambda file: file.chmod(0o644), "open to every user"),
        (lambda file: file.write_text("\n"), "fewer than 16"),
        (lambda file: file.write_text(TOKEN, "utf-16"), "utf-8"),
    ],
)
def test_without_a_good_token_nobody_gets_the_jobs(address, token_file, capsys, spoil, cause):
    spoil(token_file)
    assert get(address, f"Bearer {TOKEN}") == get(address, "Bearer ") == 403
    assert get(address) == "ports"
    assert cause in capsys.readouterr().err


def test_a_connection_that_says_nothing_is_ended(address, monkeypatch):
    monkeypatch.setattr(server, "ANONYMOUS_SECONDS", 0.1)
    with socket.create_connection(address, PATIENCE) as idle:
        assert idle.recv(1) == b""


def test_a_thousand_silent_connections_keep_nobody_out(address):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(1000)
        ]
        assert (get(address, f"Bearer {TOKEN}"), get(address)) == ("jobs", "ports")
        assert all(connection.recv(1) == b"" for connection in idle[: -server.MAX_ANONYMOUS])


def test_a_page_that_its_client_gave_up_on_is_not_taken_for_seen(host, token_file):
    def scrape(gives_up):
        with socket.create_connection(running.server_address, PATIENCE) as connection:
            connection.sendall(f"GET / HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
            if gives_up:
                connection.shutdown(socket.SHUT_WR)
            running.handle_request()
            page = connection.makefile().read().partition("\n\n")[2]
        return samples(page)

    card = host.add_card()
    with server.Server("127.0.0.1", 0, token_file, Exporter([], "exporter")) as running:
        pages = [scrape(gives_up=False)]
        card.run("/short", sent=5)
        pages += map(scrape, [True, False, False])
    assert increase(pages, "ionic_rdma_by_job_tx_packets_total") == 5
