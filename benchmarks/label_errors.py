"""The fraction of the hardest rows whose label was flipped: python -m benchmarks.label_errors"""

import torch
from sklearn.datasets import load_breast_cancer, load_digits

from torchboost import AdaBoost, GradientBoosting, LogitBoost
from torchboost.cli.datasets import DataSplit, generate_nested_spheres
from torchboost.explain import hardest_rows


def main() -> None:
    spheres = DataSplit(*generate_nested_spheres(2000, seed=0))
    cancer, digits = (
        DataSplit(*map(torch.tensor, load(return_X_y=True))) for load in (load_breast_cancer, load_digits)
    )
    fits = [
        ("nested spheres", spheres, "Real AdaBoost, 400 stumps", AdaBoost(400, algorithm="real")),
        ("nested spheres", spheres, "LogitBoost, 400 stumps", LogitBoost(400)),
        ("breast cancer", cancer, "AdaBoost, 400 stumps", AdaBoost(400)),
        ("breast cancer", cancer, "AdaBoost, 100 trees of depth 6", AdaBoost(100, depth=6)),
        ("digits", digits, "LogitBoost, 200 stumps", LogitBoost(200)),
        ("digits", digits, "gradient boosting, 200 trees", GradientBoosting(200)),
    ]
    for data, clean, name, model in fits:
        noisy = clean.flip_labels(0.1, seed=0)
        model.fit(noisy.x, noisy.y)
        counts = int(noisy.is_flipped.sum()) // 2, int(noisy.is_flipped.sum())
        rankings = hardest_rows(model, noisy.x, noisy.y).rows, model.weights.argsort(descending=True)
        precisions = [
            ", ".join(f"{noisy.is_flipped[rows[:n]].double().mean():.0%}" for n in counts) for rows in rankings
        ]
        print(f"| {data} | {name} | {counts[0]}, {counts[1]} | {precisions[0]} | {precisions[1]} |")


if __name__ == "__main__":
    main()
