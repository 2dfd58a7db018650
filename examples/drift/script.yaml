# A newer node image comes out, so every node has drifted.
- {at: 30m, releaseImage: {}}
