"""Tables whose rows are linked: moments in time, members of groups, or both."""
