apiVersion: v2
name: tacet
description: A tacet relay, or a fleet of tacet gateway nodes on Redis
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
