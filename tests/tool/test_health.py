# SPDX-License-Identifier: GPL-2.0
"""`check` and `ports`, over minutes that take no time."""

import shutil
import time


def verdict(host, *arguments):
    (line,) = host.tool("check", *arguments).splitlines()
    assert host.status == line.startswith("unfit: ")
    return line


def test_a_restart_counts_for_ten_minutes(host, later):
    def stop():
        card.port["stops"] += 1
        card.write()

    card = host.add_card()
    for restart in card.register, stop:
        assert verdict(host) == "fit: 1 card is up"
        later(300)
        restart()
        for seconds in 1, 500:
            later(seconds)
            minutes = 10 if (restart, seconds) != (stop, 500) else 14
            assert verdict(host) == f"unfit: ionic_0 was restarted in the last {minutes} minutes"
        later(101)
    assert verdict(host) == "fit: 1 card is up"


def test_an_hourly_check_that_is_a_second_late_sees_a_stop(host, later):
    card = host.add_card()
    verdict(host)
    later(3590)
    card.port["stops"] += 1
    card.write()
    later(11)
    assert verdict(host) == "unfit: ionic_0 was restarted in the last 61 minutes"


def test_three_losses_of_the_link_in_55_minutes_are_not_flapping(host, later):
    card = host.add_card()
    verdict(host)
    for _ in range(3):
        card.port["link_downed"] += 1
        card.write()
        later(1100)
    assert verdict(host) == "fit: 1 card is up"


def test_three_losses_of_the_link_in_ten_minutes_are_flapping(host, later):
    card = host.add_card()
    found = []
    for seconds in 0, 400, 400, 100, 550:
        later(seconds)
        card.port["link_downed"] += 1
        card.write()
        found.append("lost its link" in verdict(host))
    assert found == [False, False, False, True, False]


def test_what_happened_at_some_time_in_the_last_day_does_not_count(host, later):
    card = host.add_card()
    card.port.update(link_downed=9, stops=1)
    card.write()
    later(24 * 3600)
    assert verdict(host).startswith("fit")


def test_a_card_that_has_left_the_bus_stays_missing_under_its_name(host, later):
    host.add_card()
    card = host.add_card()
    assert verdict(host) == "fit: 2 cards are up"
    card.remove()
    shutil.rmtree(card.pci)
    later(24 * 3600)
    assert verdict(host) == "unfit: ionic_1 is missing"
    assert verdict(host, "-d", "ionic_0").startswith("fit")
    assert verdict(host, "-d", "ionic_0", "-d", "ionic_7") == "unfit: ionic_7 is missing"


def test_a_virtual_function_may_go(host):
    host.add_card()
    card = host.add_card()
    (card.pci / "physfn").touch()
    assert verdict(host) == "fit: 2 cards are up"
    card.remove()
    shutil.rmtree(card.pci)
    assert verdict(host) == "fit: 1 card is up"


def test_a_host_without_a_card_is_unfit(host):
    assert verdict(host).startswith("unfit: there is no AMD Pensando card on this host")


def test_a_jobs_failure_drains_no_host(host):
    card = host.add_card()
    card.status["job_totals"] = 0
    card.fail(card.run("/a"), "local_access_error")
    assert verdict(host) == (
        "fit: 1 card is up; the totals by job are off; "
        "QPs failed in the last 10 minutes: 1 local_access_error"
    )


def test_the_ports_are_on_one_screen(host):
    busy, down, gone = (host.add_card() for _ in range(3))
    down.change(link=0, speed_mbps=0)
    gone.remove()
    start = time.monotonic()
    lines = host.table("ports", meanwhile=lambda: busy.run("/a", bytes=25 * 10**8))
    seconds = time.monotonic() - start
    assert [line["STATE"] for line in lines] == ["up", "down", "missing"]
    assert (lines[0]["LINK_Gb/s"], lines[0]["ERRORS"]) == ("400", "-")
    # The 20 Gb were sent in no less than the interval of 0.1 s.
    rate = float(lines[0]["TX_Gb/s"])
    assert 20 / seconds <= rate <= 200 and abs(int(lines[0]["USE%"]) - rate / 4) <= 0.501
