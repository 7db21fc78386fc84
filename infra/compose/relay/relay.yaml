host: 0.0.0.0
port: 8443
tlsCert: /etc/tacet/cert.pem
tlsKey: /etc/tacet/key.pem
gateways:
  acme:
    url: https://gateway.acme.example/.well-known/ohttp-gateway
    secretFile: /etc/tacet/acme.secret
