role: hub
image: { repository: registry.example/tacet }
tlsSecret: hub-tls
secret: hub-secrets
config:
  relayUrl: https://relay.example/ohttp/hub
  relaySecretFile: /run/tacet/relay.secret
  gateways:
    - url: https://gateway.acme.example/.well-known/ohttp-gateway#gateway=KEY
      secretFile: /run/tacet/acme.secret
