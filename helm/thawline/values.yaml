# Pods, each with a full copy of every job. More than one needs config.checkpoint_url.
replicaCount: 1

image:
  # No image is published. Build the repository's Dockerfile, and name the result here.
  repository: thawline
  # By default, the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# Secrets for a private registry, as [{name: ...}].
imagePullSecrets: []

# Replaces the chart's name in the names and labels of resources.
nameOverride: ""
# Replaces the whole of the names, by default RELEASE-thawline.
fullnameOverride: ""
# The cluster's DNS suffix, for the Services' full names in allowed_hosts.
clusterDomain: cluster.local

auth:
  # The Secret that holds the API keys. By default, the release's full name and "-auth". The chart
  # never creates it, and no pod starts without it.
  existingSecret: ""
  # Its entry that holds the admin key, as id:secret.
  adminKey: admin-key

secrets:
  # A Secret whose entry NAME gives the value of ${secret:NAME} in scripts.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, to serve HTTPS. The certificate must name
  # FULLNAME.NAMESPACE.svc.
  existingSecret: ""
  # Its entry that holds the issuer's certificate, or "" for a publicly trusted one.
  caKey: ca.crt

# The server's own file, which config/thawline.toml describes. The chart sets listen, data_dir and
# [tls]. A change restarts the pods one at a time, except that keys are reloaded in place.
config:
  # The budget for all jobs. It is not a hard cap, so it must be below resources.limits.memory.
  memory: 2GiB
  # json or text.
  log_format: json
  # Where checkpoints and job definitions are kept: s3://bucket/prefix, gs://..., az://..., or
  # file:///dir on a volume that all pods share. Without it, a pod's volume is the only copy.
  checkpoint_url: ""
  # How often a job that has changed is checkpointed.
  checkpoint_interval: 1m
  # Checkpoints kept for each job. At least 2.
  checkpoints_kept: 3
  # Options of the store, such as aws_region. Put credentials in extraEnvFrom.
  checkpoint_options: {}
  # The HOST:PORT of a scheduler that you run yourself. bootstrapCluster.enabled deploys one.
  bootstrap_cluster: ""
  # Host names besides those of the Services, the pods and the Ingress, which are added.
  allowed_hosts: []
  # Origins of other sites' pages that may call the server.
  allowed_origins: []
  # The [limits] table, such as {query_time: 5s}.
  limits: {}
  # More API keys, as `thawline key create` prints them: {id, secret_sha256, role, allow}. These
  # are hashes of random secrets, and cannot be used to sign in.
  keys: []

# Jobs by name, submitted after every install, upgrade and rollback. A changed script warms beside
# the old one and then takes over. Removing an entry does not delete its job.
jobs: {}
#  shop:
#    # The script. Or: --set-file jobs.shop.sql=orders.sql
#    sql: |
#      CREATE TABLE orders ...
#    # Hold the release until this script serves, and fail it if the job fails.
#    wait: false
#    # What `helm test` looks up. By default, a row of the script's first view.
#    lookup: {view: spend, where: {customer_id: "42"}}

# The pods that submit jobs and run `helm test`.
client:
  # How long they may take, waiting for the server included. Helm's --timeout applies too.
  activeDeadlineSeconds: 3600
  # How often a failed submission is tried again.
  backoffLimit: 3
  # Annotations, such as one that keeps a sidecar out.
  podAnnotations: {}
  # Their requests and limits.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# A scheduler and executors that run the jobs' bootstraps in the server's place.
bootstrapCluster:
  # Deploy them. It needs a config.checkpoint_url that the executors can write to.
  enabled: false
  networkPolicy:
    # Admit only this release's pods. The cluster's ports have neither keys nor TLS, and whoever
    # reaches them can run plans with the executors' credentials.
    enabled: true
  # One pod, with no secrets and no cloud identity.
  scheduler:
    # Its requests and limits.
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 1Gi}
    # More labels for its pod.
    podLabels: {}
    # Annotations for its pod.
    podAnnotations: {}
    # Lets executors and servers through once it listens.
    readinessProbe:
      httpGet: {path: /healthz, port: scheduler}
      periodSeconds: 2
      timeoutSeconds: 5
      failureThreshold: 6
    # Patient, since a restart makes the bootstraps under way start again.
    livenessProbe:
      httpGet: {path: /healthz, port: scheduler}
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 6
  # They get the server's store, secrets, serviceAccount, extra* values, podLabels and
  # podAnnotations, but neither its API keys nor its TLS key.
  executor:
    # Pods. With 0, a bootstrap cannot run until there are some.
    replicaCount: 2
    # Tasks that each runs at once. Match it to the CPU request.
    tasks: 2
    # The budget for all tasks of a pod. It must be below the memory limit.
    memory: 2GiB
    # The requests and limits of each.
    resources:
      requests: {cpu: "2", memory: 3Gi}
      limits: {memory: 3Gi}
    # Room for shuffled and sorted rows, which goes with the pod.
    scratch:
      # Claim a generic ephemeral volume for each pod. Otherwise an emptyDir on the node's disk.
      claim: false
      # The size of the claim, or an optional limit for the emptyDir.
      size: ""
      # The claim's class. By default, the cluster's.
      storageClass: ""
    # More labels for their pods.
    podLabels: {}
    # More annotations for their pods.
    podAnnotations: {}
    # Replaces the top-level nodeSelector, unless empty.
    nodeSelector: {}
    # Replaces the top-level tolerations, unless empty.
    tolerations: []
    # Their affinity, such as one that keeps them off the servers' nodes.
    affinity: {}
    # How they spread over zones or nodes.
    topologySpreadConstraints: []
    # Their priority class.
    priorityClassName: ""
    # Allows ten minutes to find the scheduler.
    startupProbe:
      tcpSocket: {port: control}
      periodSeconds: 2
      timeoutSeconds: 2
      failureThreshold: 300
    # Passes however busy its tasks are.
    livenessProbe:
      tcpSocket: {port: shuffle}
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 6

persistence:
  # A volume for each pod, which outlives an uninstall. Otherwise an emptyDir.
  enabled: true
  # Room for all state, for a second copy of a job that is being changed, and for a bootstrap's
  # sorted input. Kubernetes does not let an upgrade change it.
  size: 50Gi
  # By default, the cluster's. Prefer SSDs.
  storageClass: ""

# The server's requests and limits. A CPU limit would throttle lookups during a bootstrap.
resources:
  requests: {cpu: "1", memory: 3Gi}
  limits: {memory: 3Gi}

service:
  # ClusterIP, NodePort or LoadBalancer. Add any outside DNS name to config.allowed_hosts.
  type: ClusterIP
  # The port that clients call.
  port: 8470
  # Annotations, such as a load balancer's settings.
  annotations: {}

ingress:
  # Route outside requests to the Service.
  enabled: false
  # By default, the cluster's.
  className: ""
  # Annotations for the controller. Change streams need response buffering off.
  annotations: {}
  # Host names, without wildcards.
  hosts: []
  # The Ingress's own list, as [{secretName, hosts}]. Without it, keys travel in the clear.
  tls: []

serviceMonitor:
  # Have the Prometheus Operator scrape every pod.
  enabled: false
  # The entry of auth.existingSecret that holds the key to scrape with, as id:secret. List that key
  # in config.keys as a reader that is allowed "*".
  key: metrics-key
  # The time between scrapes.
  interval: 30s
  # Labels that your Prometheus selects by.
  labels: {}

podDisruptionBudget:
  # Limit how many pods a drain evicts at once.
  enabled: false
  # A count or a percentage.
  maxUnavailable: 1

serviceAccount:
  # Create an account for the server and any executors. It needs no permissions in Kubernetes.
  create: true
  # By default, the release's full name, or "default" if none is created.
  name: ""
  # Annotations, such as a cloud identity for the checkpoint store.
  annotations: {}

# Allows ten minutes for the stored state to open.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 300
# Fails while a new pod restores its jobs and catches up, but not while a job bootstraps.
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 3
# Depends on neither Kafka, the store nor any job.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6

# How long a pod that is being stopped goes on serving, while the Service forgets it.
shutdownDelaySeconds: 5
# Covers that delay, the requests under way and a last commit.
terminationGracePeriodSeconds: 60

# The security context of every pod.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
# The security context of every container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# More variables for the server and any executors, such as THAWLINE_LOG.
extraEnv: []
# More sources of variables, such as a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
extraEnvFrom: []
# More volumes for the pods of the server and of any executors.
extraVolumes: []
# Where they are mounted.
extraVolumeMounts: []
# More labels for the pods of the server and of any executors.
podLabels: {}
# More annotations for the same pods.
podAnnotations: {}

# The nodes that any pod may run on.
nodeSelector: {}
# The taints that any pod tolerates.
tolerations: []
# The server's affinity. By default, replicas prefer different nodes.
affinity: {}
# How the server's pods spread over zones or nodes.
topologySpreadConstraints: []
# The priority class of the server's pods, and of any scheduler.
priorityClassName: ""
