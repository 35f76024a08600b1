# SPDX-License-Identifier: GPL-2.0
"""Asks the other guest for its standard port counters, and prints how it answers.

Arguments: this guest's device, its address, and the other guest's address. It needs Soft-RoCE,
since an ionic card lets no process use the management Q_Key.
"""

import struct
import sys

from pyverbs.libibverbs_enums import ibv_qp_type as Type
from pyverbs.libibverbs_enums import ibv_wr_opcode as Opcode

from harness import Device
from harness.driver import gid_of
from harness.verbs import GRH, Verbs, poll_good

GSI, GSI_QKEY, SIZE, REPLY_AT = 1, 0x8001_0000, 256, 1024
PERFORMANCE_CLASS, GET, PORT_COUNTERS = 4, 0x01, 0x12
HEADER = struct.Struct(">BBBBHHQH")

name, own, other = sys.argv[1:]
with Verbs(Device(name=name), own) as verbs:
    asker = verbs.endpoint(Type.IBV_QPT_UD)
    asker.connect(GSI, gid=gid_of(other), qkey=GSI_QKEY)
    asker.mr.write(HEADER.pack(1, PERFORMANCE_CLASS, 1, GET, 0, 0, 7, PORT_COUNTERS), HEADER.size)
    asker.post_recv(SIZE, offset=REPLY_AT)
    request = asker.request(Opcode.IBV_WR_SEND, [asker.sge(SIZE)])
    request.set_wr_ud(asker._ah, GSI, GSI_QKEY)
    asker.qp.post_send(request)
    poll_good(asker.cq, 2)
    _, _, _, method, status, *_ = HEADER.unpack(asker.mr.read(HEADER.size, REPLY_AT + GRH))
    print(f"method {method:#x} status {status:#x}")
