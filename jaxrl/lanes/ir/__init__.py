"""The scalar intermediate representation, and its builder."""
