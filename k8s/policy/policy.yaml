# yaml-language-server: $schema=../../policy/schema.json
# Cache hints for the known providers, and no change to what a model reads. Before you add a route that shapes or
# stabilises, give every sidecar the shaping component: see docs/deploy.md.
version: 1
mode: enforce # observe only measures
