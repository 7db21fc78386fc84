role: relay
image: { repository: registry.example/tacet }
tlsSecret: relay-tls
secret: relay-secrets
config:
  gateways:
    acme:
      url: https://gateway.acme.example/.well-known/ohttp-gateway
      secretFile: /run/tacet/acme.secret
      # Four for each of that gateway's nodes.
      trunkSockets: 8
