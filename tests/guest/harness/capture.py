# SPDX-License-Identifier: GPL-2.0
"""A card's RoCE frames, as tshark decodes them from the model's capture."""

from typing import NamedTuple

from guests.machine import LOGS

FIELDS = {
    "source": "eth.src",
    "length": "frame.len",
    "vlan": "vlan.id",
    "protocols": "frame.protocols",
    "opcode": "infiniband.bth.opcode",
    "psn": "infiniband.bth.psn",
    "syndrome": "infiniband.aeth.syndrome",
}
ACKNOWLEDGE = 0x11
SEQUENCE_ERROR = 0x60


class Frame(NamedTuple):
    source: str
    length: int
    vlan: int | None
    protocols: str
    opcode: int
    psn: int
    syndrome: int | None

    @property
    def sender(self):
        return f"host{int(self.source[-2:], 16)}"


def _parse(name, text):
    if name in ("source", "protocols"):
        return text
    return int(text, 0) if text else None


class Capture:
    """Captures during a `with` block. Afterwards `frames` has the RoCE frames."""

    def __init__(self, model, lab, name):
        self._model, self._lab = model, lab
        self._path = LOGS / f"{name}.pcap"
        self.frames = []

    def __enter__(self):
        self._model.start_pcap(str(self._path))
        return self

    def __exit__(self, *_):
        self._model.stop_pcap()
        fields = " ".join(f"-e {field}" for field in FIELDS.values())
        table = self._path.with_suffix(".tsv")
        self._lab.run(f"tshark -r {self._path} -Y infiniband -T fields {fields} > {table}")
        for line in table.read_text().splitlines():
            self.frames.append(Frame(*map(_parse, FIELDS, line.split("\t"))))

    def sent_by(self, device):
        return [frame for frame in self.frames if frame.sender == device.host.name]
