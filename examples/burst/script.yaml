# The crowd arrives.
- {at: 10m, scale: {deployment: web, replicas: 150}}
- {at: 10m, scale: {deployment: checkout, replicas: 60}}

# Most of it leaves.
- {at: 40m, scale: {deployment: web, replicas: 30}}
- {at: 40m, scale: {deployment: checkout, replicas: 10}}

# A node reports a kernel fault. On AWS, it is replaced once that has lasted 30 minutes.
- {at: 1h, break: {count: 1, condition: KernelReady}}
