"""The rules and the dashboard, through promtool. test_lifecycle.py checks that their metrics are exported."""

import json
import shutil

import pytest

from tests.install.monitoring import ALERTS, dashboard_queries, rules
from tests.install.release import tool

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, which .ci/run installs")

DURATION = "gpugate_extender_request_duration_seconds"
# For each alert, a series, its values when all is well and its values when the alert should fire; one a minute.
CASES = {
    "ViewStale": ("gpugate_watch_fresh", "1x40", "0x40"),
    "WritesFailing": ('gpugate_retries_total{loop="updating node"}', "0 1x40", "0+1x40"),
    "NodeClosed": ('gpugate_gate_open{reason="PluginLost"}', "_x30 0x10", "0x40"),
    "NodeNeverStarted": ('gpugate_gate_open{reason="StartupDeadlineExceeded"}', "_x40", "0x40"),
    "NodeDegraded": ('gpugate_gate_open{reason="Degraded"}', "_x30 1x10", "1x40"),
    "ControllerDown": ("gpugate_controller_leader", "1x40", "0x40"),
    "FleetCapReached": ("gpugate_nodes_over_cap", "0x40", "2x40"),
    "StackLockedOut": ("gpugate_nodes_locked_out", "0x40", "2x40"),
    "NodeWithoutDaemon": ("gpugate_nodes_without_daemon", "0x40", "2x40"),
    "NodeQuarantined": ('gpugate_nodes{state="quarantined"}', "0x40", "1x40"),
    "PodsRejected": ("gpugate_rejected_pods", "500x40", "_x35 50x5"),
    "RolloutDeadlocked": ("gpugate_rollout_deadlocked", "0x40", "1x40"),
    "WebhookUntrusted": ("gpugate_webhook_trusted", "1x40", "0x40"),
    "SchedulerDown": ("gpugate_scheduler_up", "1x40", "0x40"),
    "ExtenderDown": ("gpugate_extender_refused_nodes_total", "0x40", "0x10"),
    "ExtenderFallingBack": (f'{DURATION}_count{{outcome="unavailable"}}', "7x40", "0+7x40"),
    "ExtenderSlow": (f'{DURATION}_bucket{{le="0.5"}}', "7x40", "0+7x40"),
}


def case(alert, series, values, firing):
    count = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
    inputs = [{"series": series, "values": values}]
    if "_bucket" in series:
        inputs.append({"series": series.replace("0.5", "+Inf"), "values": values})
    expected = {"expr": count, "eval_time": "40m", "exp_samples": [{"labels": "{}", "value": 1}] * firing}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}


async def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    tests = []
    for rule in rules():
        series, well, ill = CASES[rule["alert"].removeprefix("Gpugate")]
        tests += [case(rule["alert"], series, well, False), case(rule["alert"], series, ill, True)]
    (file := tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    assert "SUCCESS" in await tool("promtool", "check", "rules", ALERTS)
    assert "SUCCESS" in await tool("promtool", "test", "rules", file)


async def test_the_dashboards_queries_are_valid(tmp_path):
    records = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(dashboard_queries())]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": records}]}))
    assert f"{len(records)} rules found" in await tool("promtool", "check", "rules", file)
