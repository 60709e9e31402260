{{- $scaling := .Values.autoscaling }}
{{- if $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- $name := include "voxhall.name" . }}
{{- $query := printf `sum(voxhall_slot_use_ratio{namespace="%s",pod=~"%s-[^-]+-[^-]+"})` .Release.Namespace $name }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "voxhall.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ $scaling.scaleDownDelay }}
          policies: [{type: Pods, value: 1, periodSeconds: 60}]
  triggers:
    # The number of replicas becomes the sum divided by the threshold, rounded up.
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusUrl }}
        query: {{ $scaling.query | default $query | quote }}
        threshold: {{ quote $scaling.targetSlotUse }}
        # Missing metrics must not be taken for an idle fleet.
        ignoreNullValues: "false"
{{- end }}
