apiVersion: v2
name: turnd
description: Runs the turns of chat and agent products durably, for many tenants, on PostgreSQL alone.
type: application
version: 0.1.0
appVersion: 0.1.0
# The preStop hook's `sleep` action.
kubeVersion: ">=1.30.0-0"
