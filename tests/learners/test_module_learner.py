"""`ModuleLearner`, the adapter that trains a torch module as a weak learner."""

import copy

import pytest
import torch
from torch import nn

from torchboost import AdaBoost, AdaBoostRegressor, ModuleLearner, load


def create_network_factory(output_count):
    layers = nn.Flatten(), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.05), nn.Linear(6, output_count)
    return lambda: ModuleLearner(nn.Sequential(*copy.deepcopy(layers)), epochs=25, batch_size=128)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_class", "class_count", "output_count"), [(AdaBoost, 2, 1), (AdaBoost, 3, 3), (AdaBoostRegressor, 0, 1)]
)
def test_modules_train_save_and_load(model_class, class_count, output_count, tmp_path, target):
    torch.manual_seed(0)
    x = target.to_tensor(torch.randn(385, 2, 2, dtype=torch.float64))
    signal = x[:, 0, 0] + x[:, 1, 1].abs()
    y = torch.bucketize(signal, target.to_tensor([0.3, 1.3][: class_count - 1])) if class_count else 5000 + 100 * signal
    with torch.inference_mode(class_count == 2), torch.no_grad():
        model = model_class(3, learner=create_network_factory(output_count)).fit(x, y)
    if class_count:
        assert (model.predict(x) == y).double().mean() > 0.8
    else:
        assert (model(x) - y).abs().mean() < 30

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", learner=create_network_factory(output_count)).to(target.device)
    parent = nn.Sequential(model_class(learner=create_network_factory(output_count))).to(target.device)
    parent.load_state_dict(nn.Sequential(model).state_dict())
    for other in loaded, parent.half().train(), copy.deepcopy(model):
        assert torch.equal(other(x), model(x))
    assert list(parent.parameters()) == []
    with pytest.raises(ValueError, match=r"pass the function that creates them as learner=.$"):
        load(tmp_path / "model")
    with pytest.raises(ValueError, match="does not create the kind"):
        load(tmp_path / "model", learner=create_network_factory(7))


@pytest.mark.slow
def test_the_loss_uses_the_row_weights():
    torch.manual_seed(0)
    x = torch.zeros(4, 1)
    y = torch.tensor([0, 0, 0, 1])
    weights = torch.tensor([0.2, 0.2, 0.2, 3.4]).double()
    classifier, regressor = (ModuleLearner(nn.Linear(1, 1), epochs=300) for _ in range(2))
    classifier.fit(x, y, weights)
    regressor.fit(x, y.double(), weights)
    assert classifier.module(x).sigmoid()[0].item() == pytest.approx(0.85, abs=0.01)
    assert regressor.predict(x)[0].item() == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize(
    "create_module", [lambda: nn.Linear(1, 2), lambda: nn.EmbeddingBag(6, 2)], ids=["numbers", "tokens"]
)
def test_integer_features_are_converted_to_suit_the_module(create_module):
    torch.manual_seed(0)
    x = torch.arange(1, 6, dtype=torch.int32)[:, None]
    model = AdaBoost(3, learner=lambda: ModuleLearner(create_module(), epochs=200)).fit(x, [0, 0, 1, 1, 1])
    assert model.predict(x).tolist() == [0, 0, 1, 1, 1]


def test_invalid_arguments_are_named():
    with pytest.raises(TypeError, match="module is a type"):
        ModuleLearner(nn.Linear)
    for name in "epochs", "batch_size":
        with pytest.raises(ValueError, match=f"{name} is 0"):
            ModuleLearner(nn.Linear(1, 1), **{name: 0})
