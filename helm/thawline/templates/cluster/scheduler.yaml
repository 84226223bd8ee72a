{{- if .Values.bootstrapCluster.enabled }}
{{- $own := .Values.bootstrapCluster.scheduler }}
{{- $scheduler := dict "root" . "component" "scheduler" "own" $own }}
apiVersion: v1
kind: Service
metadata: {{- include "thawline.cluster.metadata" $scheduler | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "thawline.cluster.selector" $scheduler | nindent 4 }}
  ports:
    # It carries both gRPC and HTTP/1.
    - {name: scheduler, appProtocol: tcp, port: 50050, targetPort: scheduler}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "thawline.cluster.metadata" $scheduler | nindent 2 }}
spec:
  # Its state is in memory, so two at once would each know half of the executors.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "thawline.cluster.selector" $scheduler | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "thawline.cluster.labels" $scheduler | fromYaml }}
      labels: {{- merge $labels ($own.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "thawline.podSettings" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - {{ include "thawline.cluster.container" $scheduler | indent 10 | trim }}
          args:
            - scheduler
            - --listen=0.0.0.0:50050
            - --advertise={{ include "thawline.cluster.schedulerHost" . }}
            {{- with .Values.config.log_format }}
            - --log-format={{ . }}
            {{- end }}
          ports:
            - {name: scheduler, containerPort: 50050}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- end }}
