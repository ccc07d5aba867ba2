"""What the alert rules and the dashboard ask of Prometheus."""

import json
import re

import yaml

from tests.install.release import CHART

ALERTS = CHART / "files/alerts.yaml"


def rules():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def metrics_named():
    return set(re.findall(r"gpugate_\w+", " ".join([*dashboard_queries(), *(rule["expr"] for rule in rules())])))
