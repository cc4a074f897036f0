"""The intermediate representation: primitives, operations, nodes and functions, and how they are traced."""
