"""The parts of `torchboost.distributed` that need no process group. `test_feature_parallel` covers the rest."""

import numpy as np
import torch

from torchboost.distributed import pack_bits, unpack_bits


def test_unpacking_inverts_bit_packing():
    flags = torch.from_numpy(np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little")).bool()
    assert pack_bits(flags)[:256].tolist() == list(range(256))
    for count in 0, 5, 8, 2048:
        assert torch.equal(unpack_bits(pack_bits(flags[:count]), count), flags[:count])
