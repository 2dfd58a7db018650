"""The one check that every eviction, deletion and termination passes, whichever controller asks for it."""
