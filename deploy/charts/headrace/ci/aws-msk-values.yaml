provider: aws
clusterName: prod
image: {repository: registry.example.com/headrace}
kafka:
  broker: kafka://b-1.msk.example.com:9098,b-2.msk.example.com:9098
  mechanism: AWS_MSK_IAM
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/headrace"}
env:
  - {name: AWS_REGION, value: us-east-1}
  - {name: INTERRUPTION_QUEUE, value: prod}
dnsPolicy: Default
settings: {maxNodes: 500, maxHourlyCost: 120.5}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, runbookUrl: "https://example.com/runbook"}
