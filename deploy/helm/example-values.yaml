# Brokers on Amazon EKS, with a role for the bucket and a load balancer inside the VPC.
image:
  repository: registry.example.com/varve
  tag: v1.0.0
postgres:
  secretName: varve-postgres
bucket:
  url: s3://events/varve?region=eu-west-1
serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/varve
loadBalancer:
  host: kafka.example.com
  sourceRanges: [10.0.0.0/8]
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-scheme: internal
