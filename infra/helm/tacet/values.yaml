# `relay`, `hub` or `gateway`. A release is one of them: they must have different operators.
role: ""

image:
  # Where you pushed the image that infra/Dockerfile builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

replicas: 2

# The --config file. The chart sets the listeners, the certificate, the identity key and Redis itself.
config: {}

# A kubernetes.io/tls Secret. Without one, set config.insecureHttp and end TLS in front of the Service.
tlsSecret: ""

# A Secret that is mounted at /run/tacet, for the files that `config` names.
# A gateway's or hub's must hold `identity.pem`, and `redis-url` with the URL of its Redis.
secret: ""

service:
  type: LoadBalancer
  port: 443
  annotations: {}

# Longer than config.drainTimeout.
terminationGracePeriodSeconds: 60

# No CPU limit: a throttled gateway replies late, and lateness is how cover fails.
resources:
  requests: { cpu: "1", memory: 512Mi }
  limits: { memory: 768Mi }

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9464"

nodeSelector: {}
tolerations: []
