import subprocess
import sys

SCRIPT = """
import sys, gpugate.kube.api
print(any(name.endswith(("v1_pod", "core_v1_api")) for name in sys.modules))
from kubernetes_asyncio import client, watch
print(client.V1Pod().metadata, client.CoreV1Api.__name__, client.models.V1Node.__name__, watch.Watch.__name__)
"""


def test_the_clients_model_classes_are_not_loaded_and_still_work_for_whoever_wants_them():
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert printed == "False\nNone CoreV1Api V1Node Watch\n"
