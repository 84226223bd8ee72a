# Pods without volumes of their own, which restore from a shared file system at every start.
replicaCount: 2
auth:
  existingSecret: thawline-keys
config:
  checkpoint_url: file:///mnt/checkpoints
persistence:
  enabled: false
extraVolumes:
  - name: checkpoints
    persistentVolumeClaim: {claimName: thawline-checkpoints}
extraVolumeMounts:
  - {name: checkpoints, mountPath: /mnt/checkpoints}
extraEnv:
  - {name: THAWLINE_LOG, value: "off,thawline=debug"}
serviceAccount:
  create: false
podLabels: {team: data}
podAnnotations: {example.com/owner: data}
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: dedicated, operator: Equal, value: data, effect: NoSchedule}
