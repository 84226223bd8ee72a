# A bootstrap cluster of eight executors on spot nodes, which share S3 and secrets with the server.
auth:
  existingSecret: thawline-keys
secrets:
  existingSecret: thawline-kafka
config:
  checkpoint_url: s3://thawline/production
  checkpoint_options:
    aws_region: eu-west-1
extraEnvFrom:
  - secretRef: {name: thawline-s3}
bootstrapCluster:
  enabled: true
  executor:
    replicaCount: 8
    scratch: {claim: true, size: 200Gi, storageClass: ssd}
    nodeSelector: {example.com/capacity: spot}
    tolerations:
      - {key: spot, operator: Exists, effect: NoSchedule}
