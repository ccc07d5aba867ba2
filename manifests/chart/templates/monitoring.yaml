{{- define "gpugate.monitoringMetadata" -}}
name: gpugate-monitoring
namespace: {{ .Release.Namespace }}
labels:
  {{- include "gpugate.labels" "monitoring" | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "gpugate.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpugate}
  podMetricsEndpoints:
    # A workload's namespace must not be replaced by ours.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- /* A part that is off must not be reported as down. */}}
{{- $on := dict "gpugate" true "gpugate-readiness" .Values.readiness.enabled "gpugate-controller" .Values.controller.enabled }}
{{- $_ := set $on "gpugate-extender" (or .Values.scheduler.enabled .Values.extender.onControlPlane) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpugate.monitoringMetadata" . | nindent 2 }}
spec:
  groups:
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if index $on .name }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  gpugate.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
