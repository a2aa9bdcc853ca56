apiVersion: v2
name: traefik
version: 1.0.0
description: Traefik as the default ingress of a Coracle cluster
