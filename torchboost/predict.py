"""The predict command: `python -m torchboost.predict checkpoint=runs/NAME data.path=new.csv output=predictions.csv`."""

import math
from pathlib import Path

from omegaconf import DictConfig

from torchboost import Stop, load
from torchboost.boosting.metrics import get_error_metric_name
from torchboost.cli import app, console, devices
from torchboost.cli.config import apply_schema
from torchboost.cli.errors import convert_value_errors
from torchboost.cli.predictions import FilePredictor, PredictConfig, PredictDataConfig
from torchboost.cli.run_directory import find_model_file
from torchboost.io.escaping import truncate_notices
from torchboost.io.writers import TableWriter


def predict(raw_config: DictConfig, _output_directory: Path) -> float:
    """Writes the predictions for a file. Returns their error or RMSE, or NaN if no row has a target."""
    with convert_value_errors():
        config: PredictConfig = apply_schema(raw_config, PredictConfig)
        if not isinstance(raw_config.data, DictConfig):
            raise ValueError(f"data is {raw_config.data!r}, but it is a group of settings; write data.path=FILE.")
        data_config: PredictDataConfig = apply_schema(raw_config.data, PredictDataConfig, prefix="data.")
        model_file = find_model_file(Path(config.checkpoint).expanduser())
        input_files = {"input": Path(data_config.path).expanduser(), "model": model_file}
        writer = TableWriter(config.output, config.overwrite, input_files)
        model = load(model_file).to(devices.select_device(config.device))
        predictor = FilePredictor(model, data_config)
        writer.write(predictor.predict_chunks())

    if model.stop_reason == Stop.CALLER:
        console.print_escaped(f"note: the model is that of an unfinished fit, {model_file}")
    for warning in predictor.warnings:
        console.print_escaped(f"warning: {warning}")
    for notice in truncate_notices(predictor.notices):
        console.print_escaped(f"note: {notice}")
    console.print_escaped(f"Wrote {predictor.row_count:,} predictions to {config.output}")

    accumulator = predictor.error_accumulator
    if not accumulator.total_weight:
        return math.nan
    value = accumulator.compute_metric()
    result = console.format_metrics({get_error_metric_name(model.classifies): value}, console.ERROR_FORMATS)
    print(f"{result} on {accumulator.row_count:,} rows with a target")
    console.print_probability_metrics(predictor.probability_buffer)
    return value


if __name__ == "__main__":
    app.run_command(predict, "predict")
