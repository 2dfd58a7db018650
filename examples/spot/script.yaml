# The cloud takes one node back.
- {at: 10m, interrupt: {count: 1}}

# Then it runs out of spot capacity altogether, and takes two more. Their replacements fall back to on-demand.
- {at: 30m, exhaust: {capacityType: spot, for: 30m}}
- {at: 30m, interrupt: {count: 2}}
