{{- /* (list $ name part): the head of a policy on one account's writes, and its binding. The rest of its spec follows. */}}
{{- define "gpugate.policy" -}}
{{- $name := index . 1 -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-{{ $name }}
  labels: {{- include "gpugate.labels" (last .) | nindent 4 }}
spec:
  policyName: gpugate-{{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-{{ $name }}
  labels: {{- include "gpugate.labels" (last .) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == '{{ include "gpugate.user" (list (first .) (last .)) }}'
{{- end }}

{{- /* (list path keys): CEL for "the map at this path has changed in no key but these". It covers future fields too. */}}
{{- define "gpugate.sameBut" -}}
[dyn(object).?{{ first . }}.orValue({})].all(now, [dyn(oldObject).?{{ first . }}.orValue({})].all(was,
[now, was].all(side, side.all(key, key in {{ toJson (last .) }} || now[?key] == was[?key]))))
{{- end }}

{{- /* (list taints annotations conditions): all that may change on a Node. Further validations may follow. */}}
{{- define "gpugate.nodeRules" -}}
{{- $taints := toJson (index . 0) }}
{{- $conditions := toJson (index . 2) -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
validations:
  - message: only gpugate's own taints may change
    expression: >-
      object.spec.?taints.orValue([]).filter(t, !(t.key in {{ $taints }})) ==
      oldObject.spec.?taints.orValue([]).filter(t, !(t.key in {{ $taints }}))
  - message: a new taint must be NoSchedule
    expression: object.spec.?taints.orValue([]).all(t, t.effect == 'NoSchedule' || t in oldObject.spec.?taints.orValue([]))
  - message: nothing in the spec but taints may change
    expression: >-
      {{- include "gpugate.sameBut" (list "spec" (list "taints")) | nindent 6 }}
  - message: only gpugate's own annotations may change
    expression: >-
      {{- include "gpugate.sameBut" (list "metadata.?annotations" (index . 1)) | nindent 6 }}
  - message: nothing in the metadata but annotations may change
    expression: >-
      {{- include "gpugate.sameBut" (list "metadata" (list "annotations" "managedFields" "resourceVersion" "generation")) | nindent 6 }}
  - message: only gpugate's own condition may change
    expression: >-
      object.status.?conditions.orValue([]).filter(c, !(c.type in {{ $conditions }})) ==
      oldObject.status.?conditions.orValue([]).filter(c, !(c.type in {{ $conditions }}))
  - message: nothing in the status but conditions may change
    expression: >-
      {{- include "gpugate.sameBut" (list "status" (list "conditions")) | nindent 6 }}
{{- end }}

{{- if .Values.admissionPolicies.enabled }}
{{- $taints := .Values.taints }}
{{- if .Values.readiness.enabled }}
{{ include "gpugate.policy" (list . "readiness" "readiness") }}
  {{- include "gpugate.nodeRules" (list (list $taints.startup $taints.status) (list "gpugate.io/report") (list "GPUReady")) | nindent 2 }}
    - message: a daemon may change only the node that its token is bound to
      expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
{{- end }}
{{- if .Values.controller.enabled }}
{{- $annotations := list "gpugate.io/withhold-taint" "gpugate.io/quarantine" "gpugate.io/released" }}
{{ include "gpugate.policy" (list . "controller" "controller") }}
  {{- include "gpugate.nodeRules" (list (list $taints.quarantine) $annotations list) | nindent 2 }}
{{- end }}
{{- if or (include "gpugate.guards" .) (include "gpugate.routes" .) }}
{{- /* Whoever can rewrite a mutating webhook can rewrite any object in the cluster. */}}
{{ include "gpugate.policy" (list . "ca-bundle" "controller") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  validations:
    - message: nothing but a webhook's caBundle may change
      expression: >-
        object.webhooks.map(w, w.name) == oldObject.webhooks.map(w, w.name) &&
        dyn(object).webhooks.all(now, dyn(oldObject).webhooks.all(was, now.name != was.name || (
        now.clientConfig.?service == was.clientConfig.?service && now.clientConfig.?url == was.clientConfig.?url &&
        [now, was].all(side, side.all(key, key == 'clientConfig' || now[?key] == was[?key])))))
{{- end }}
{{- end }}
