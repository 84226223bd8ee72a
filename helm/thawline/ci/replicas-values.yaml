# Three pods that share checkpoints in S3, behind an Ingress and scraped by Prometheus.
replicaCount: 3
auth:
  existingSecret: thawline-keys
config:
  memory: 8GiB
  checkpoint_url: s3://thawline/production
  checkpoint_options:
    aws_region: eu-west-1
  limits:
    query_time: 5s
    queued_queries: 128
  keys:
    - id: prometheus
      secret_sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      role: reader
      allow: ["*"]
extraEnvFrom:
  - secretRef: {name: thawline-s3}
resources:
  requests: {cpu: "4", memory: 12Gi}
  limits: {memory: 12Gi}
persistence:
  size: 200Gi
  storageClass: ssd
ingress:
  enabled: true
  className: nginx
  hosts: [thawline.example.com]
  tls:
    - {secretName: thawline-ingress, hosts: [thawline.example.com]}
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
podDisruptionBudget:
  enabled: true
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app.kubernetes.io/name: thawline, app.kubernetes.io/component: server}
