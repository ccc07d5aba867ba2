"""Finds the cluster and the identity to use, in the order that Kubernetes clients do."""

import os
from pathlib import Path
from typing import NamedTuple

from gpugate.errors import GpugateError
from gpugate.kube.library import SERVICE_TOKEN_FILENAME, Configuration, load_incluster_config, load_kube_config


class Credentials(NamedTuple):
    configuration: Configuration
    namespace: str


async def load_credentials(kubeconfig: Path | None, context: str | None) -> Credentials:
    configuration = Configuration()
    # Python 3.13 refuses the CA certificates that many older clusters have, and kubectl accepts.
    configuration.disable_strict_ssl_verification = True
    source = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    in_cluster = not source and "KUBERNETES_SERVICE_HOST" in os.environ and Path(SERVICE_TOKEN_FILENAME).exists()
    source = source or "~/.kube/config"
    if not in_cluster and not any(Path(path).expanduser().is_file() for path in source.split(os.pathsep)):
        raise GpugateError(f"no kubeconfig at {source}; pass --kubeconfig or set KUBECONFIG")
    try:
        if in_cluster:
            load_incluster_config(configuration)
            return Credentials(configuration, Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip())
        loader = await load_kube_config(source, context, configuration, persist_config=False)
        chosen = loader.current_context or {}
        return Credentials(configuration, chosen["context"].get("namespace") or "default")
    except Exception as error:  # The loader raises whatever a malformed file happens to cause.
        what = "the in-cluster identity" if in_cluster else f"the kubeconfig {source}"
        raise GpugateError(f"cannot use {what}: {' '.join(str(error).split())}") from error
