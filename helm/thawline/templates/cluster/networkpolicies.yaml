{{- if and .Values.bootstrapCluster.enabled .Values.bootstrapCluster.networkPolicy.enabled }}
{{- $scheduler := dict "root" . "component" "scheduler" }}
{{- $executor := dict "root" . "component" "executor" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "thawline.cluster.metadata" $scheduler | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "thawline.cluster.selector" $scheduler | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 50050}]
      from:
        - podSelector:
            matchLabels: {{- include "thawline.selector" . | nindent 14 }}
        - podSelector:
            matchLabels: {{- include "thawline.cluster.selector" $executor | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "thawline.cluster.metadata" $executor | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "thawline.cluster.selector" $executor | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Shuffle data.
    - ports: [{protocol: TCP, port: 50051}]
      from:
        - podSelector:
            matchLabels: {{- include "thawline.cluster.selector" $executor | nindent 14 }}
    # Tasks.
    - ports: [{protocol: TCP, port: 50052}]
      from:
        - podSelector:
            matchLabels: {{- include "thawline.cluster.selector" $scheduler | nindent 14 }}
{{- end }}
