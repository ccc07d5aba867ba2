{{- if .Values.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    {{- /* The daemon's host mounts need this level, although no container is privileged. */}}
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
{{- if ne .Release.Namespace "kube-system" }}
---
# GKE admits a pod of a system priority class only where a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "gpugate.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
