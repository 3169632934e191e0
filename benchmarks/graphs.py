"""Prediction when eager, compiled and exported, and through `soft`: python -m benchmarks.graphs"""

import time
from collections.abc import Callable

import onnxruntime
import torch
from torch import Tensor

from torchboost import AdaBoost, Booster, GradientBoosting

FEATURES, BATCHES = 20, (1, 10_000)


def create_predictors(model: Booster, x: Tensor) -> dict[str, Callable[[Tensor], object]]:
    program = torch.export.export(model.eval(), (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnx = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(onnx, options)
    return {
        "eager": model,
        "compiled": torch.compile(model, fullgraph=True),
        "exported": program.module(),
        "ONNX Runtime": lambda batch: session.run(None, {"x": batch.numpy()}),
        "soft": torch.no_grad()(model.soft()),
    }


def measure_milliseconds(call: Callable[[Tensor], object], x: Tensor) -> float:
    """Return the CPU time per call, after one warm-up call."""
    call(x)
    call_count, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < 0.3:
        call(x)
        call_count += 1
    return 1000 * elapsed / call_count


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(max(BATCHES), FEATURES)
    y = x[:, :10].square().sum(1) > 9.34
    for title, model in {"200 stumps": AdaBoost(200), "100 trees": GradientBoosting(100, depth=6)}.items():
        for interface, call in create_predictors(model.fit(x, y), x).items():
            times = (f"{measure_milliseconds(call, x[:batch]):8.3f} ms for {batch:,}" for batch in BATCHES)
            print(f"{title:12}{interface:14}", *times)


if __name__ == "__main__":
    main()
