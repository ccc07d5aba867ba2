{{- define "gpugate.webhookMetadata" -}}
name: gpugate-controller
labels: {{- include "gpugate.labels" "controller" | nindent 2 }}
annotations:
  {{- /* AKS would otherwise rewrite the selectors, and the next upgrade would conflict with it. */}}
  admissions.enforcer/disabled: "true"
{{- end }}

{{- /* (list $ path). There is no caBundle: the controller writes it, and an upgrade then leaves it alone. */}}
{{- define "gpugate.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Ignore
timeoutSeconds: 2
clientConfig:
  service:
    name: gpugate-controller
    namespace: {{ (first .).Release.Namespace }}
    port: {{ (first .).Values.controller.webhookPort }}
    path: {{ last . }}
{{- end }}

{{- /* A GPU is always in the limits. The schema allows no other special character than these two. */}}
{{- define "gpugate.asksForGpus" -}}
- name: asks-for-gpus
  expression: >-
    (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
    c.?resources.?limits.orValue({}).exists(name,
    name.matches('^({{ join "|" .Values.gpuResources | replace "." "[.]" | replace "*" ".*" }})$')))
{{- end }}

{{- define "gpugate.outsideSystem" -}}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-node-lease]}
{{- end }}

{{- if include "gpugate.guards" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "gpugate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: pods.guard.gpugate.io
    {{- include "gpugate.webhook" (list . "/validate") | nindent 4 }}
    {{- include "gpugate.outsideSystem" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: names-a-node
        expression: has(object.spec.nodeName)
      {{- include "gpugate.asksForGpus" . | nindent 6 }}
  - name: bindings.guard.gpugate.io
    {{- include "gpugate.webhook" (list . "/validate") | nindent 4 }}
    {{- include "gpugate.outsideSystem" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
    matchConditions:
      # A binding does not say what its pod asks for, so a scheduler's would all wait for us.
      - name: not-from-a-scheduler
        expression: >-
          !(request.userInfo.username in
          {{ append .Values.guard.schedulers (include "gpugate.user" (list . "scheduler")) | toJson }})
{{- end }}
{{- if include "gpugate.routes" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "gpugate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: route.gpugate.io
    {{- include "gpugate.webhook" (list . "/route") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels: {gpugate.io/route: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: for-the-default-scheduler
        expression: "!has(object.spec.nodeName) && object.spec.schedulerName == 'default-scheduler'"
      {{- include "gpugate.asksForGpus" . | nindent 6 }}
{{- end }}
