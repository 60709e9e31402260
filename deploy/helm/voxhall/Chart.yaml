apiVersion: v2
name: voxhall
description: A speech server that batches its callers and streams to each in time
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
