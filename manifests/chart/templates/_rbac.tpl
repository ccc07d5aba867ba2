{{/* (list $ part) */}}
{{- define "gpugate.account" -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" . | nindent 2 }}
  {{- include "gpugate.hook" (index . 1) | nindent 2 }}
{{- end }}

{{/* (list $ part namespace): a role, cluster-wide if the namespace is empty. Its rules follow the include. */}}
{{- define "gpugate.role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if last . }}Role{{ else }}ClusterRole{{ end }}
metadata: {{- include "gpugate.rbacMetadata" (list (index . 1) (index . 1) (last .)) | nindent 2 }}
{{- end }}

{{/* (list $ part role namespace): gives the part's account a role, ours or one of Kubernetes' own. */}}
{{- define "gpugate.binding" -}}
{{- $part := index . 1 }}
{{- $role := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty (last .)) }}
{{- $name := ternary $part (printf "%s-as-%s" $part (trimPrefix "system:" $role)) (eq $part $role) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "gpugate.rbacMetadata" (list $part $name (last .)) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ if not (hasPrefix "system:" $role) }}gpugate-{{ end }}{{ $role }}
subjects:
  - {kind: ServiceAccount, name: gpugate-{{ $part }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* (list $ part namespace): a role for the part's own account. Its rules follow the include. */}}
{{- define "gpugate.grant" -}}
{{ include "gpugate.binding" (list (first .) (index . 1) (index . 1) (last .)) }}
{{ include "gpugate.role" . }}
{{- end }}

{{/* (list part name namespace) */}}
{{- define "gpugate.rbacMetadata" -}}
name: gpugate-{{ index . 1 }}
{{- with last . }}
namespace: {{ . }}
{{- end }}
labels: {{- include "gpugate.labels" (first .) | nindent 2 }}
{{- include "gpugate.hook" (first .) | nindent 0 }}
{{- end }}

{{/* The clean-up's rights exist only while it runs. */}}
{{- define "gpugate.hook" -}}
{{- if eq . "cleanup" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}

{{/* (list $ part) */}}
{{- define "gpugate.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:gpugate-{{ index . 1 }}
{{- end }}
