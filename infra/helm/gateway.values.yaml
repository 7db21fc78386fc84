role: gateway
image: { repository: registry.example/tacet }
tlsSecret: gateway-tls
secret: gateway-secrets
config:
  relayUrl: https://relay.example/ohttp/acme
  relaySecretFile: /run/tacet/relay.secret
  # The agents and the mailboxes speak plain HTTP inside the cluster.
  insecureHttp: true
  agents:
    billing: http://billing:9000
