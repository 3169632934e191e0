"""The links, source paths, names and defaults in the Markdown pages match the repository."""

import ast
import inspect
import re
from importlib import import_module

import pytest
import yaml

import torchboost
from tests.docs.pages import PAGES, get_page_id, read_prose
from tests.support.processes import ROOT

REFERENCE_DIRECTORY = ROOT / "docs/reference"
SOURCE_PATH = re.compile(r"[a-z_0-9./-]+(/|\.py)|(\.ci|benchmarks|conf|docs|tests)/[a-z_0-9./*-]+")
USER_DIRECTORIES = "runs/", "my_conf/"
MODEL_NAMES = ["GradientBoosting", "AdaBoost", "LogitBoost", "AdaBoostRegressor"]  # in the parameter table's order


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_source_paths(pattern):
    """Return the matches of a glob that is relative to the repository or to the package."""
    return [*ROOT.glob(pattern), *(ROOT / "torchboost").glob(pattern)]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_source_paths_exist(page):
    """A path with an uppercase letter is a placeholder, and is not checked."""
    words = " ".join(re.findall(r"`([^`]+)`", read_prose(page))).split()
    paths = [word for word in words if SOURCE_PATH.fullmatch(word) and not word.startswith(USER_DIRECTORIES)]
    assert [path for path in paths if not find_source_paths(path)] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_source_files_define_the_names_that_pages_attribute_to_them(page):
    for dotted_name, path in re.findall(r"`([\w.]+)`\sin\s`([\w/]+\.py)`", read_prose(page)):
        source = find_source_paths(path)[0].read_text(encoding="utf-8")
        for name in dotted_name.split("."):
            assert re.search(rf"(def|class) {name}\b|^{name}\b", source, re.MULTILINE), f"{dotted_name} in {path}"


@pytest.mark.parametrize("package", ["torchboost", "torchboost.explain", "torchboost.sklearn"])
def test_api_reference_lists_every_export(package):
    directives = {line for page in ROOT.glob("docs/api/*.md") for line in read_prose(page).splitlines()}
    exports = [name for name in import_module(package).__all__ if not name.startswith("_")]
    assert [name for name in exports if f"::: {package}.{name}" not in directives] == []


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_parameter_table_has_the_defaults(model_name):
    table = read_prose(REFERENCE_DIRECTORY / "parameters.md").split("\n## ")[0]
    documented = {}
    for row in re.findall(r"^\| `.*", table, re.MULTILINE):
        names, *cells = row.split("|")[1:]
        default = re.sub(r"\(#.*\)|[`\[\] ]", "", cells[MODEL_NAMES.index(model_name)])
        if default:
            documented |= dict.fromkeys(re.findall(r"\w+", names), ast.literal_eval(default))
    parameters = inspect.signature(getattr(torchboost, model_name)).parameters.values()
    assert documented == {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}


def test_config_reference_lists_every_key():
    def read_keys(path):
        return set(yaml.safe_load((ROOT / "conf" / path).read_text(encoding="utf-8"))) - {"defaults", "hydra", "name"}

    keys = read_keys("config.yaml") | read_keys("predict.yaml")
    keys |= {f"data.{key}" for key in read_keys("data/file.yaml") | read_keys("reading.yaml")}
    page = read_prose(REFERENCE_DIRECTORY / "config.md")
    assert sorted(key for key in keys if f"`{key}`" not in page) == []
