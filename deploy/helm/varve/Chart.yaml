apiVersion: v2
name: varve
description: Stateless Kafka-protocol brokers on your Postgres and your S3 bucket
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
