"""TensorBoard's summaries."""

import numpy as np
import pytest
import torch

from torchboost.dashboard.summaries import create_histogram_summary


@pytest.mark.parametrize("values", [np.random.default_rng(0).standard_normal(500), np.full(7, 0.3)])
def test_histogram_matches_numpy(values):
    histogram = create_histogram_summary("tag", torch.from_numpy(values)).value[0].histo
    expected = np.histogram(values, 60)[0].tolist() if np.ptp(values) else [0] * 59 + [7]
    assert (list(histogram.bucket), histogram.bucket_limit[-1]) == (expected, values.max())
