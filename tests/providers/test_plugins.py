"""Third-party providers, and the pages that describe providers."""

import json
import os
import re
import runpy
import subprocess
import sys

from glmon.model.metrics import ALWAYS_LISTED
from glmon.providers.registry import built_in_providers
from tests.support.machines import Watch, capture_names
from tests.support.tools import REPOSITORY, glmon


def with_path(folder):
    return {**os.environ, "PYTHONPATH": str(folder)}


def test_the_documented_example_installs_and_counts(tmp_path):
    page = (REPOSITORY / "docs/providers.md").read_text()
    project, site = tmp_path / "project", tmp_path / "site"
    project.mkdir()
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.M | re.S):
        (project / name).write_text(text)
    assert len((project / "glmon_forks.py").read_text().splitlines()) <= 30
    install = "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", site
    subprocess.run([sys.executable, "-m", *install, project], check=True)
    result = glmon("stream", "--count=3", "-i", "100ms", env=with_path(site))
    assert json.loads(result.stdout.splitlines()[-1])["metrics"]["system.forks"] >= 0


BROKEN = {
    "absent": (None, "No module named 'absent'"),
    "exits": ("print('hello')\nraise SystemExit(1)", "SystemExit"),
    "sloppy": ("from glmon.providers.base import *\nclass It(Provider): specs = [1]", "Specs"),
    "stranger": ("It = 5", "not a subclass"),
}


def test_a_broken_plugin_shows_as_failed_and_harms_nothing(tmp_path, tree):
    def declare(package, text):
        folder = tmp_path / f"{package}-1.dist-info"
        folder.mkdir()
        (folder / "entry_points.txt").write_text(f"[glmon.providers]\n{text}")

    for name, (source, _) in BROKEN.items():
        declare(name, f"{name} = {name}:It\n")
        if source:
            (tmp_path / f"{name}.py").write_text(source)
    declare("garbled", "no equals sign\n")
    tree.write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable: 8 kB")
    result = glmon("doctor", "--json", "--sysroot", tree, env=with_path(tmp_path))
    assert result.returncode == 0, result.stderr
    metrics = {metric["id"]: metric for metric in json.loads(result.stdout)["metrics"]}
    assert metrics["memory.used"]["value"] == 1024
    for name, (_, cause) in {**BROKEN, "garbled": (None, "cannot be parsed")}.items():
        assert metrics[f"provider.{name}"]["reason"] == "failed"
        assert cause in metrics[f"provider.{name}"]["evidence"][0]


def test_the_metric_reference_is_current():
    script = runpy.run_path(str(REPOSITORY / "scripts/metric_reference.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run scripts/metric_reference.py"


def test_every_metric_in_a_catalogue_is_in_the_reference(tree):
    providers = built_in_providers(True)
    assert len({provider.name for provider in providers}) == len(providers)
    specs = [spec for provider in providers for spec in provider.specs]
    trees = [type(tree)(tree.path / name).capture(name) for name in capture_names()]
    for metric in {*ALWAYS_LISTED, *(m for t in trees for m in Watch(t).metrics.values())}:
        assert any(spec.covers(metric.id) and spec.unit is metric.unit for spec in specs), metric.id
