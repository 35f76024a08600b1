# SPDX-License-Identifier: GPL-2.0
"""Verbs that race with a command which the card has not answered."""

import time
from concurrent.futures import ThreadPoolExecutor

from .hosts import wait_until
from .raw import Verb
from .reading import commands


def destroy_while_held(context, model, qp, opcode, cause, skip=0):
    """Checks that a QP's destroy waits while the card holds a command about that QP.

    `cause` runs in a thread, and makes the driver send that `opcode`. Returns its result.
    """
    model.clear_activity()
    model.fault(opcode, "set_aside", count=1, skip=skip)
    with ThreadPoolExecutor() as pool:
        caused = pool.submit(cause)
        wait_until(lambda: commands(model, opcode) > skip, "the command to reach the card")
        destroy = pool.submit(context.run, context.destroy(Verb.DESTROY_QP, qp.handle))
        time.sleep(0.1)
        destroyed_early = commands(model, "destroy_qp")
        model.release()
        destroy.result()
        assert not destroyed_early
        return caused.result()
