"""The models as `nn.Module`s, with prediction, serialization and export."""
