# Brokers on Amazon EKS, with a role for the bucket and a load balancer inside the VPC. First turn on the
# readiness gate of the AWS Load Balancer Controller, which holds an upgrade until a new pod gets traffic:
#
#   kubectl label namespace NAMESPACE elbv2.k8s.aws/pod-readiness-gate-inject=enabled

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
    # A client is given the load balancer's address in its own zone, which leads to the brokers of that zone.
    service.beta.kubernetes.io/aws-load-balancer-attributes: >-
      load_balancing.cross_zone.enabled=false,dns_record.client_routing_policy=availability_zone_affinity
    # A broker that is cut off from Postgres gets no new connections, and stays registered. Write HTTPS with tls.http.
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: HTTP
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "9180"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
    # A broker that fails the check keeps the connections that it has.
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: >-
      target_health_state.unhealthy.connection_termination.enabled=false
# A Network Load Balancer takes minutes to start and to stop sending connections to a pod.
minReadySeconds: 120
stopDelaySeconds: 180
terminationGracePeriodSeconds: 230
