host: 0.0.0.0
port: 8443
tlsCert: /etc/tacet/cert.pem
tlsKey: /etc/tacet/key.pem
identityFile: /etc/tacet/identity.pem
redis: redis://redis:6379
relayUrl: https://relay.example/ohttp/acme
relaySecretFile: /etc/tacet/relay.secret
# The agent and the mailboxes speak plain HTTP on this host's private network.
insecureHttp: true
agents:
  billing: http://agent:9000
mailbox:
  host: 0.0.0.0
  port: 8444
  url: http://gateway:8444
