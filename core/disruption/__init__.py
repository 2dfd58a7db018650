"""The consolidator and the repairer: planners that say which nodes should go."""
