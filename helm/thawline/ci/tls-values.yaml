# HTTPS up to the pod.
auth:
  existingSecret: thawline-keys
tls:
  existingSecret: thawline-tls
service:
  port: 443
serviceMonitor:
  enabled: true
  key: admin-key
