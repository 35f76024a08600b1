# SPDX-License-Identifier: GPL-2.0
"""NFS over RDMA, a second kernel client. The server is the second guest."""

import random
from pathlib import Path

import pytest

from harness import sh

pytestmark = [pytest.mark.rig("two-cards"), pytest.mark.long]
EXPORT, MOUNT, TREE = "/tmp/export", "/tmp/nfs", Path("/tmp/tree")
CHECKSUMS = "find . -type f | sort | xargs sha256sum"


@pytest.fixture
def server(peer):
    # Without a client tracker the server warns that it cannot recover state, which no test has.
    peer.host.run(
        f"""set -e
        modprobe -a nfsd rpcrdma
        mkdir -p {EXPORT}
        mount -t tmpfs state /var/lib/nfs && touch /var/lib/nfs/etab
        mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -i -o rw,no_root_squash,insecure,fsid=0 '*:{EXPORT}'
        rpc.nfsd --no-nfs-version 3 --rdma=20049 --grace-time 10 --lease-time 10 2
        dmesg --clear""",
        120,
    )
    with peer.host.start("rpc.mountd --foreground --no-nfs-version 3"):
        yield peer
    peer.host.run(f"rpc.nfsd 0; exportfs -au; umount /proc/fs/nfsd /var/lib/nfs; rm -r {EXPORT}")


def make_tree():
    """Files that go inline, in one chunk and in many. Returns their size."""
    rng, total = random.Random(0), 0
    for index in range(40):
        path = TREE / f"{index % 5}/{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(rng.randbytes(rng.choice([0, 100, 4097, 70_000, 1_200_000])))
    return total


def test_a_file_tree_is_written_and_read_back(device, server, counted):
    options = f"vers=4.2,proto=rdma,port=20049,addr={server.address},clientaddr={device.address}"
    mount = f"busybox mount -t nfs4 -o {options} {server.address}:/ {MOUNT}"
    size, written = make_tree(), sh(f"cd {TREE} && {CHECKSUMS}")
    sh(f"modprobe -a nfsv4 rpcrdma && mkdir -p {MOUNT}")
    with counted(device, server, 2 * size):
        sh(f"{mount} && cp -r {TREE}/. {MOUNT} && umount {MOUNT}", 300)
        # Mounted afresh, so that nothing comes from the page cache.
        read = sh(f"{mount} && (cd {MOUNT} && {CHECKSUMS}) && umount {MOUNT}", 300)
    assert written == read == server.host.run(f"cd {EXPORT} && {CHECKSUMS}")
    sh(f"rm -r {TREE}")
