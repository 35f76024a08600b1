# SPDX-License-Identifier: GPL-2.0
"""Queues in the card's own memory, which the provider asks for on every QP."""

import pytest

pytestmark = pytest.mark.rig("cmb")


def test_send_queues_alone_are_placed_in_controller_memory(verbs, model):
    verbs.rc_pair().send(40, 2000)
    paths = model.activity().paths
    assert paths["cmb_sq"] >= 40
    assert not {"cmb_rq", "express_doorbell"} & paths.keys()


def test_queues_too_large_for_it_stay_in_host_memory(verbs, model):
    verbs.rc_pair(depth=4000).send(3)
    assert "cmb_sq" not in model.activity().paths


def test_controller_memory_is_given_back(verbs, model):
    """Queues are made until one no longer fits, and as many fit again afterwards."""

    def pairs_that_fit():
        cq, mr, pairs = verbs.cq(), verbs.mr(4096), []
        while True:
            pairs.append(verbs.rc_pair(depth=1000, cq=cq, mr=mr))
            model.clear_activity()
            pairs[-1].send()
            if "cmb_sq" not in model.activity().paths:
                break
        for pair in pairs:
            pair.close()
        return len(pairs) - 1

    assert pairs_that_fit() == pairs_that_fit() > 0


def test_express_doorbells(driver, model, open_verbs):
    verbs = open_verbs(driver.reload(express_doorbells=True))
    for sges in (1, 4, 8):
        pair = verbs.rc_pair(sges=sges)
        model.clear_activity()
        pair.send(40, 2000)
        activity = model.activity()
        assert activity.paths["express_doorbell"] == 40
        assert activity.doorbells.get("sq", 0) == 0
