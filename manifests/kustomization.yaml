# A base: `kubectl apply -k` an overlay that names your image and your cluster's version (docs/install.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
