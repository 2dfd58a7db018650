provider: aws
clusterName: prod
image: {repository: registry.example.com/headrace}
shadow: true
