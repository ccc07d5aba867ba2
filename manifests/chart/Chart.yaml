apiVersion: v2
name: gpugate
description: Keeps GPU pods off Kubernetes nodes that cannot run them, and says why a GPU pod is stuck
type: application
version: 0.1.0
appVersion: 0.1.0
# Without the -0, a provider's version such as v1.34.1-eks-113cf36 would not match.
kubeVersion: ">=1.30.0-0"
