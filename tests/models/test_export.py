"""Compiled, mapped, exported and traced models give the eager model's scores."""

import copy
import io

import pandas as pd
import pytest
import torch
from torch import nn

from tests.support.fitted import (
    MODEL_CASES,
    create_edge_case_rows,
    fit_custom_learners,
    generate_data,
    get_fitted_model,
)
from tests.support.processes import run_python
from torchboost import AdaBoost, AdaBoostRegressor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(torch.jit|LeafSpec)")]
DYNAMIC_BATCH = ({0: torch.export.Dim("batch")},)


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


class ScoreModule(nn.Module):
    def __init__(self, *models):
        super().__init__()
        self.models = nn.ModuleList(models)

    def forward(self, x):
        return tuple(model(x) for model in self.models)


class PredictionModule(ScoreModule):
    def forward(self, x):
        return [output for model in self.models for output in (model.predict(x), model.predict_proba(x))]


def create_inputs(parent, dtype=torch.float32):
    return torch.cat([create_edge_case_rows(model, dtype) for model in parent.models])


def compile_model(model, fullgraph=True):
    return torch.compile(model, fullgraph=fullgraph, backend="aot_eager")


def assert_scores_close(actual, expected):
    """The tolerance allows for a different summation order in float64."""
    torch.testing.assert_close(actual, expected, rtol=2e-7, atol=1e-14)


def export_to_onnx_runtime(parent, x):
    runtime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(parent.eval(), (x,), dynamic_shapes=DYNAMIC_BATCH, verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    return lambda rows: tuple(map(torch.from_numpy, session.run(None, {"x": rows.numpy()})))


def test_compiles_without_a_graph_break():
    for parent in (
        ScoreModule(*map(get_fitted_model, MODEL_CASES)),
        PredictionModule(get_fitted_model("stumps"), get_fitted_model("real")),
    ):
        x, compiled = create_inputs(parent), compile_model(parent)
        for rows in x, x[:12].view(3, 4, 4):
            torch.testing.assert_close(compiled(rows), parent(rows), rtol=0, atol=0)


def test_compiled_model_reflects_later_changes():
    model = copy.deepcopy(get_fitted_model("stumps"))
    x, compiled = create_edge_case_rows(model), compile_model(model)
    changes = [
        lambda: model.fit(*generate_data(2, seed=5)),
        lambda: model.load_state_dict(get_fitted_model("gentle").state_dict()),
        lambda: model.votes.neg_(),
        lambda: model.load_state_dict(get_fitted_model("samme").state_dict()),
    ]
    for change in changes:
        before = compiled(x)
        change()
        assert torch.equal(compiled(x), model(x))
        assert not torch.equal(compiled(x), before)


def test_one_compiled_graph_serves_each_copy():
    graphs, x = [], create_edge_case_rows(get_fitted_model("stumps"))
    for name in "stumps", "gentle":
        model = copy.deepcopy(get_fitted_model("stumps"))
        model.load_state_dict(get_fitted_model(name).state_dict())
        if not graphs:
            call = torch.compile(lambda f, x: f(x), fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
        assert torch.equal(call(model, x), get_fitted_model(name)(x))
    assert len(graphs) == 1


def test_scores_are_constants_for_autograd():
    model, x = get_fitted_model("gradient"), generate_data(0)[0].nan_to_num().requires_grad_()

    def compute_loss(rows):
        return (model(rows) * rows[:, 0]).sum() + model(x).sum()

    assert torch.equal(torch.func.grad(compute_loss)(x)[:, 0], model(x))
    assert torch.equal(torch.autograd.grad(compile_model(compute_loss)(x), x)[0][:, 0], model(x))


@pytest.mark.parametrize("name", MODEL_CASES)
def test_vmap(name):
    model, x = get_fitted_model(name), create_edge_case_rows(get_fitted_model(name))[:60]
    assert torch.equal(torch.vmap(model)(x), model(x))
    assert torch.equal(torch.vmap(model.predict, in_dims=1)(x.T), model.predict(x))
    assert torch.equal(torch.vmap(torch.vmap(model))(x.view(3, 4, 5, 4)), model(x.view(3, 4, 5, 4)))


def test_exported_program_runs_without_torchboost(tmp_path, monkeypatch):
    monkeypatch.setattr("torchboost.models.export.CHUNK_ELEMENT_COUNT", 600)
    parent = ScoreModule(*map(get_fitted_model, ["samme", "gradient", "median"]))
    x = create_inputs(parent)
    torch.export.save(torch.export.export(parent, (x[:5],), dynamic_shapes=DYNAMIC_BATCH), tmp_path / "model.pt2")
    batches = [x, x[:0], x[:1], x[:51], x.repeat(12, 1)]
    torch.save(batches, tmp_path / "x.pt")
    script = """
import sys, torch
sys.modules.update(torchboost=None, numba=None)
torch.save(list(map(torch.export.load("model.pt2").module(), torch.load("x.pt"))), "scores.pt")
"""
    run_python("-c", script, cwd=tmp_path)
    assert_scores_close(torch.load(tmp_path / "scores.pt"), [*map(parent, batches)])


def test_strict_export_of_predictions_for_a_batch_of_sequences():
    parent = PredictionModule(get_fitted_model("gentle"))
    x = create_inputs(parent, torch.float64)[:90].view(-1, 3, 4)
    program = torch.export.export(parent, (x[:2],), dynamic_shapes=DYNAMIC_BATCH, strict=True)
    assert "torchboost" not in program.graph_module.code
    assert_scores_close(program.module()(x), parent(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export_for_one_row(strict):
    model, x = get_fitted_model("samme"), generate_data(3)[0]
    assert_scores_close(torch.export.export(model, (x[0],), strict=strict).module()(x[1]), model(x[1]))


def test_graph_size_and_memory_are_independent_of_rounds(monkeypatch):
    monkeypatch.setattr("torchboost.models.export.CHUNK_ELEMENT_COUNT", 6000)
    model, x, sizes = AdaBoost(), generate_data(2, row_count=1000)[0], set()
    for model.rounds in 10, 300:
        program = torch.export.export(model.fit(*generate_data(2)), (x,), dynamic_shapes=DYNAMIC_BATCH)
        sizes.add(sum(len(part.graph.nodes) for part in program.graph_module.modules()))
        with torch.profiler.profile(profile_memory=True) as profile:
            scores = program.module()(x)
        assert_scores_close(scores, model(x))
        assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= 8 * 6000
    assert len(sizes) == 1


def test_onnx(monkeypatch):
    monkeypatch.setattr("torchboost.models.export.CHUNK_ELEMENT_COUNT", 600)
    parent = ScoreModule(*map(get_fitted_model, ["real", "median"]))
    x = create_inputs(parent)
    run = export_to_onnx_runtime(parent, x[:5])
    for rows in x, x[:0], x[:1]:
        assert_scores_close(run(rows), parent(rows))


def test_onnx_distinguishes_large_integers():
    x = 2**62 + torch.arange(4).repeat(3)[:, None]
    parent = ScoreModule(AdaBoost().fit(x, x[:, 0] > x[1]), AdaBoost().fit(x, x[:, 0] % 2, categorical=[0]))
    assert [len(scores.unique()) for scores in parent(x)] == [2, 2]
    assert_scores_close(export_to_onnx_runtime(parent, x)(x - 1), parent(x - 1))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has dropped it")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.int8])
def test_jit_trace(dtype):
    with pytest.warns(UserWarning, match="chance"):
        empty = AdaBoost().fit(torch.ones(2, 4), [0, 1])
    constant = AdaBoostRegressor(1).fit(torch.ones(2, 4), [3.0, 3.0])
    parent = ScoreModule(*map(get_fitted_model, MODEL_CASES), empty, constant)
    x = (
        create_inputs(parent, dtype)
        if dtype.is_floating_point
        else create_inputs(parent).nan_to_num(0, 99, -99).to(dtype)
    )
    torch.jit.save(torch.jit.trace(parent, x[:5], check_trace=False), file := io.BytesIO())
    assert_scores_close(torch.jit.load(io.BytesIO(file.getvalue()))(x), parent(x))


def test_custom_learners_support_compile_and_vmap_but_not_export():
    model, x = fit_custom_learners(), torch.eye(4)
    assert torch.equal(compile_model(model)(x), model(x))
    assert torch.equal(torch.vmap(model)(x.view(2, 2, 4)), model(x).view(2, 2))
    for trace in filter(None, [torch.export.export, getattr(torch.jit, "trace", None)]):
        with pytest.raises(ValueError, match="custom learners cannot be exported"):
            trace(model, (x,))


def test_untraceable_calls_raise_with_the_reason():
    frame = pd.DataFrame({"color": ["red", "blue"] * 3})
    text_model, model, x = AdaBoost().fit(frame, [0, 1] * 3), get_fitted_model("stumps"), generate_data(2)[0]
    for message, call in [
        ("Only a dense tensor", lambda: compile_model(text_model)(frame)),
        ("fitted on text, such as 'blue'", lambda: torch.export.export(text_model, (x[:, :1],))),
        ("3 features but the model takes 4", lambda: torch.export.export(model, (x[:, :3],))),
        ("3 features but the model takes 4", lambda: compile_model(model)(x[:, :3])),
        ("not fitted", lambda: torch.export.export(AdaBoost(), (x,))),
        ("staged yields", lambda: torch.vmap(lambda row: next(model.staged(row)))(x)),
    ]:
        with pytest.raises(Exception, match=message):
            call()


def test_frames_and_staged_work_with_a_graph_break():
    model, x = copy.deepcopy(get_fitted_model("gradient")), generate_data(0)[0]
    frame = pd.DataFrame(x.numpy())
    assert torch.equal(compile_model(model, fullgraph=False)(frame), model(x))
    assert torch.equal(compile_model(lambda rows: list(model.staged(rows))[-1], fullgraph=False)(x), model(x))
